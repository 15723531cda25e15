ROUTES = {
    ("PUT", "accounts"): ("scheduler", {"json": {"accounts": [{"name": "physics", "members": ["ada"]}]}}),
    ("GET", "position"): ("scheduler", {}),
}
