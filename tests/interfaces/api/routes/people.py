from tests.harness import record

ROUTES = {
    ("POST", "sign-in-links"): ("user billing", {"json": {}}),
    ("GET", "people"): ("", {}),
    ("GET", "person"): ("", {"params": {"user": "ada"}}),
    ("GET", "person/export"): ("", {"params": {"user": "ada"}}),
    ("POST", "person/join"): ("", {"json": {"keep": "ben", "other": "cy"}}),
    ("POST", "person/renumber"): ("", {"json": {"cluster": "vega", "on": "2020-01-01"}}),
    ("POST", "person/unbind"): ("", {"json": {"user": "ben"}}),
    ("POST", "person/retire"): ("", {"json": {"user": "ben"}}),
    ("POST", "person/forget"): ("", {"json": {"user": "dev"}}),
    ("POST", "project/join"): ("", {"json": {"keep": "physics", "other": "biology"}}),
}


def prepare(books):
    books.record(*(record(user, 0, 60, user=user, project="biology") for user in ("ben", "cy", "dev")))
    return {}
