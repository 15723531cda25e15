ROUTES = {("POST", "simulations"): ("", {"json": {}})}


def prepare(books):
    return {}
