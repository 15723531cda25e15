ROUTES = {
    ("POST", "whatif"): ("", {"json": {"method": "cba"}}),
    ("POST", "whatif/grants"): ("", {"json": {"method": "cba"}}),
}
