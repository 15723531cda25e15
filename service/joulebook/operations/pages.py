"""What the pages show that a script may want too."""

from joulebook.operations import Operation

OPERATIONS = {
    "search": Operation("GET", "search", "reports.search:search"),
    "top_runs": Operation("GET", "top-runs", "reports.search:top"),
    "power": Operation("GET", "runs/{reference}/power", "reports.power:power"),
    "changes": Operation("GET", "changes", "reports.changes:changes"),
    "burn_down": Operation("GET", "burn-down", "reports.burn:burn_down"),
    "methods": Operation("GET", "methods", "reports.methods:methods"),
    "metered": Operation("GET", "metered", "reports.health:metered"),
    "collectors": Operation("GET", "collectors", "reports.health:collectors"),
}
