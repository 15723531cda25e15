"""What the pages show that a script may want too."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "search": Operation("GET", "search", "features.reports.search:search"),
    "top_runs": Operation("GET", "top-runs", "features.reports.search:top"),
    "power": Operation("GET", "runs/{reference}/power", "features.reports.power:power"),
    "changes": Operation("GET", "changes", "features.quotes.changes:changes"),
    "burn_down": Operation("GET", "burn-down", "features.reports.burn:burn_down"),
    "methods": Operation("GET", "methods", "features.reports.methods:methods"),
    "metered": Operation("GET", "metered", "features.reports.health:metered"),
    "collectors": Operation("GET", "collectors", "features.reports.health:collectors"),
}
