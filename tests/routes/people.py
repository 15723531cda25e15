ROUTES = {
    ("POST", "sign-in-links"): ("user billing", {"json": {}}),
}
