ROUTES = {
    ("GET", "messages"): ("user", {}),
    ("POST", "messages/send"): ("", {}),
    ("POST", "messages/test"): ("", {"json": {"user": "ada"}}),
    ("GET", "messages/preferences"): ("user", {"params": {"user": "ada"}}),
    ("PUT", "messages/preferences"): ("user", {"json": {"user": "ada", "wants": {"jobs": False}}}),
    ("POST", "messages/addresses"): ("", {"data": "user,email\nada,ada@example.org\n"}),
}
