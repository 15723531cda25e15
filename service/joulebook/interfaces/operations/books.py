"""Sites, runs, the grid, reports and tokens."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "apply": Operation("PUT", "site-file", "books.intake.site.apply:apply"),
    "fit": Operation("POST", "fits", "books.intake.site.fit:fit"),
    "import_jobs": Operation("POST", "imports/jobs", "schedulers.imports:import_jobs"),
    "import_grid": Operation("POST", "imports/grid", "books.intake.grid.imports:import_grid"),
    "grid_status": Operation("GET", "grid", "books.intake.grid.coverage:status"),
    "grid_fetch": Operation("POST", "grid/fetch", "books.intake.grid.poll:fetch_now"),
    "runs": Operation("GET", "runs", "features.reports.runs:page"),
    "explain": Operation("GET", "runs/{reference}", "features.reports.explain:explain"),
    "report": Operation("GET", "report", "features.reports.totals:report"),
    "meters": Operation("GET", "meters", "features.reports.meters:page"),
    "member": Operation("PUT", "members", "features.people.members:set_member", 204),
    "create_token": Operation("POST", "tokens", "books.access.tokens:create", 201),
    "tokens": Operation("GET", "tokens", "books.access.tokens:page"),
    "revoke_token": Operation("DELETE", "tokens/{token_id}", "books.access.tokens:revoke", 204),
    "audit": Operation("GET", "audit", "books.access.audit:page"),
    "settle": Operation("POST", "settle", "books.settlement.settle:settle_now"),
    "verify": Operation("GET", "verify", "features.billing.verify:verify"),
}
