"""Closing months, statements, exports and the year's reports."""

from joulebook.operations import Operation

OPERATIONS = {
    "close_preview": Operation("GET", "closings/preview", "billing.preview:preview"),
    "close": Operation("POST", "closings", "billing.close:close"),
    "statements": Operation("GET", "statements", "billing.statements:page"),
    "statement": Operation("GET", "statements/{number}", "billing.statements:one"),
    "cost_centres": Operation("GET", "cost-centres", "billing.centres:listing"),
    "set_cost_centre": Operation("PUT", "cost-centres", "billing.centres:assign", 204),
    "export": Operation("GET", "export", "billing.export:export"),
    "fiscal_year": Operation("GET", "fiscal-year", "billing.fiscal:fiscal_year"),
    "sustainability": Operation("GET", "sustainability", "billing.sustainability:sustainability"),
}
