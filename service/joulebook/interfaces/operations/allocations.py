"""Grants, balances, adjustments and holds."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "balance": Operation("GET", "balance", "books.ledger.balances:balance"),
    "balances": Operation("GET", "balances", "books.ledger.balances:balances"),
    "grant": Operation("POST", "grants", "books.ledger.grants:grant", 201),
    "grants": Operation("GET", "grants", "books.ledger.grants:page"),
    "amend": Operation("PATCH", "grants/{grant_id}", "books.ledger.grants:amend"),
    "import_grants": Operation("POST", "imports/grants", "books.intake.grant_files:import_grants"),
    "transfer": Operation("POST", "transfers", "books.ledger.transfers:transfer", 201),
    "enforce": Operation("PUT", "enforcement", "books.ledger.limits:enforce"),
    "cap": Operation("PUT", "caps", "books.ledger.limits:set_cap"),
    "caps": Operation("GET", "caps", "books.ledger.limits:list_caps"),
    "adjust": Operation("POST", "adjustments", "books.settlement.adjust:adjust", 201),
    "admit": Operation("POST", "admissions", "features.admission.admit:admit"),
    "queue": Operation("PUT", "queue", "features.admission.queue:follow"),
    "holds": Operation("GET", "holds", "features.admission.holds:page"),
    "bind": Operation("PUT", "holds/{hold}", "features.admission.holds:bind", 204),
    "release": Operation("DELETE", "holds/{hold}", "features.admission.holds:release", 204),
}
