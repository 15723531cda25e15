"""Sites, runs, the grid, reports and tokens."""

from joulebook.operations import Operation

OPERATIONS = {
    "apply": Operation("PUT", "site-file", "sites.apply:apply"),
    "fit": Operation("POST", "fits", "sites.fit:fit"),
    "import_jobs": Operation("POST", "imports/jobs", "runs.imports:import_jobs"),
    "import_grid": Operation("POST", "imports/grid", "grid.imports:import_grid"),
    "grid_status": Operation("GET", "grid", "grid.coverage:status"),
    "grid_fetch": Operation("POST", "grid/fetch", "grid.poll:fetch_now"),
    "runs": Operation("GET", "runs", "reports.runs:page"),
    "explain": Operation("GET", "runs/{reference}", "reports.explain:explain"),
    "report": Operation("GET", "report", "reports.totals:report"),
    "meters": Operation("GET", "meters", "reports.meters:page"),
    "member": Operation("PUT", "members", "access.parties:set_member", 204),
    "create_token": Operation("POST", "tokens", "access.tokens:create", 201),
    "tokens": Operation("GET", "tokens", "access.tokens:page"),
    "revoke_token": Operation("DELETE", "tokens/{token_id}", "access.tokens:revoke", 204),
    "audit": Operation("GET", "audit", "access.audit:page"),
    "settle": Operation("POST", "settle", "ledger.settle:settle_now"),
    "verify": Operation("GET", "verify", "billing.verify:verify"),
}
