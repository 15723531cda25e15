ROUTES = {
    ("GET", "closings/preview"): ("billing", {}),
    ("POST", "closings"): ("", {"json": {"month": "2026-01"}}),
    ("POST", "closings/withdraw"): ("", {"json": {"reason": "a test", "dry_run": True}}),
    ("GET", "statements"): ("user billing", {}),
    ("GET", "statements/{number}"): ("user billing", {}),
    ("GET", "cost-centres"): ("user billing", {}),
    ("PUT", "cost-centres"): ("", {"json": {"project": "physics", "cost_centre": "science"}}),
    ("GET", "export"): ("user billing", {"params": {"month": "2026-01"}}),
    ("GET", "export/year"): ("user billing", {"params": {"year": "2026", "report": "fiscal-year"}}),
    ("GET", "fiscal-year"): ("user billing", {"params": {"year": "2026"}}),
    ("GET", "sustainability"): ("user billing", {"params": {"year": "2026"}}),
}


def prepare(books):
    return {"number": books.json("close", "2026-01")["statements"][0]["number"]}
