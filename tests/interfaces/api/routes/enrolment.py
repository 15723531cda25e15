ROUTES = {("POST", "enrolments"): ("enrol", {"json": {"node": "localhost"}})}


def prepare(books):
    books.apply(machine={"nodes": "n1,localhost"})
    return {}
