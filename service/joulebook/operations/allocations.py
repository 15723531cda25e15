"""Grants, balances, adjustments and holds."""

from joulebook.operations import Operation

OPERATIONS = {
    "balance": Operation("GET", "balance", "ledger.balances:balance"),
    "balances": Operation("GET", "balances", "ledger.balances:balances"),
    "grant": Operation("POST", "grants", "ledger.grants:grant", 201),
    "grants": Operation("GET", "grants", "ledger.grants:page"),
    "amend": Operation("PATCH", "grants/{grant_id}", "ledger.grants:amend"),
    "import_grants": Operation("POST", "imports/grants", "ledger.grant_files:import_grants"),
    "transfer": Operation("POST", "transfers", "ledger.transfers:transfer", 201),
    "enforce": Operation("PUT", "enforcement", "ledger.limits:enforce"),
    "cap": Operation("PUT", "caps", "ledger.limits:set_cap"),
    "caps": Operation("GET", "caps", "ledger.limits:list_caps"),
    "adjust": Operation("POST", "adjustments", "ledger.adjust:adjust", 201),
    "admit": Operation("POST", "admissions", "admission.admit:admit"),
    "queue": Operation("PUT", "queue", "admission.queue:follow"),
    "holds": Operation("GET", "holds", "admission.holds:page"),
    "bind": Operation("PUT", "holds/{hold}", "admission.holds:bind", 204),
    "release": Operation("DELETE", "holds/{hold}", "admission.holds:release", 204),
}
