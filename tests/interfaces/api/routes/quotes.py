ROUTES = {
    ("POST", "quotes"): ("user scheduler", {"json": {"cores": 8, "time_limit_s": 3600}}),
    ("GET", "outlook"): ("user scheduler", {}),
    ("GET", "alternatives/{reference}"): ("user", {}),
    ("GET", "savings"): ("user", {"params": {"user": "ada"}}),
}


def prepare(books):
    return {"reference": 1}
