"""Closing months, statements, exports and the year's reports."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "close_preview": Operation("GET", "closings/preview", "features.billing.preview:preview"),
    "close": Operation("POST", "closings", "features.billing.close:close"),
    "statements": Operation("GET", "statements", "features.billing.statements:page"),
    "statement": Operation("GET", "statements/{number}", "features.billing.statements:one"),
    "cost_centres": Operation("GET", "cost-centres", "features.billing.centres:listing"),
    "set_cost_centre": Operation("PUT", "cost-centres", "features.billing.centres:assign", 204),
    "export": Operation("GET", "export", "features.billing.export:export"),
    "fiscal_year": Operation("GET", "fiscal-year", "features.billing.fiscal:fiscal_year"),
    "sustainability": Operation("GET", "sustainability", "features.billing.sustainability:sustainability"),
}
