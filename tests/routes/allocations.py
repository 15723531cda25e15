PHYSICS = {"params": {"project": "physics"}}
AMOUNT = {"amount": 1, "unit": "kWh"}
ROUTES = {
    ("GET", "balance"): ("user billing", PHYSICS),
    ("GET", "balances"): ("user billing", {}),
    ("POST", "grants"): ("", {"json": {"project": "physics", **AMOUNT}}),
    ("GET", "grants"): ("user billing", {}),
    ("PATCH", "grants/{grant_id}"): ("", {"json": {"amount": 5, "reason": "more"}}),
    ("POST", "imports/grants"): ("", {"data": "project,amount,unit"}),
    ("POST", "transfers"): ("", {"json": {"source": "biology", "target": "physics", **AMOUNT, "reason": "spare"}}),
    ("PUT", "enforcement"): ("", {"json": {"project": "physics", "enforced": False}}),
    ("PUT", "caps"): ("", {"json": {"project": "physics", "user": "ada", **AMOUNT}}),
    ("GET", "caps"): ("user", PHYSICS),
    ("POST", "adjustments"): ("", {"json": {"run": "1", "action": "waive", "reason": "our fault"}}),
}


def prepare(books):
    return {"grant_id": books.json("grant", "biology", 10, "kWh")["id"]}
