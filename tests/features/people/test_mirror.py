"""Mirroring a scheduler's accounts."""

from tests.harness import MACHINE, SITE, record, toml

H = 3600
DENEB = toml("[machine.d]", MACHINE | {"cluster": "deneb"})


def mirror(books, cluster="vega", token=None, **accounts):
    listed = [{"name": name, **people} for name, people in accounts.items()]
    reply = books.http("PUT", "accounts", token, json={"cluster": cluster, "accounts": listed})
    return reply.json() if reply.ok else reply.status_code


def role(books, login):
    """In physics, as the person finds it. Zed has run job 99 there."""
    token = books.token("user", login)
    if books.http("GET", "runs/99", token).ok:
        return "manager"
    return "member" if books.http("GET", "balance?project=physics", token).ok else "none"


def test_members_and_coordinators_come_and_go(books):
    books.apply()
    books.import_jobs(record(1, 0, H), record(2, 0, H, user="left"), record(99, 0, H, user="zed"))
    first = {"members": ["ada", "ben", "zed"], "managers": ["ada", "pi"]}
    assert mirror(books, physics=first, empty={}) == {"added": 2, "changed": 1, "removed": 1}
    assert mirror(books, physics=first, empty={}) == {"added": 0, "changed": 0, "removed": 0}
    assert [role(books, login) for login in ("ada", "ben", "pi", "left")] == ["manager", "member", "manager", "none"]
    assert books.http("GET", "balance?project=empty").ok

    mirror(books, physics={"members": ["ada", "left"]})
    books.import_jobs(record(3, 0, H, user="ben"))  # an old job lets nobody back in
    assert [role(books, login) for login in ("ada", "ben", "pi", "left")] == ["member", "none", "none", "member"]
    trail = books.http("GET", "audit?project=physics").json()["items"]
    assert ("pi", "none", "as on vega") in [(change["user"], change["what"], change["reason"]) for change in trail]

    mirror(books, root={})
    assert role(books, "ada") == "none"
    assert mirror(books) == 422  # an empty answer from Slurm is a fault, and removes nobody


def test_an_admins_word_stands(books):
    books.apply()
    books.import_jobs(record(1, 0, H), record(99, 0, H, user="zed"))
    mirror(books, physics={"members": ["ben", "cy"]})
    for login, given in {"ada": "member", "ben": "none", "cy": "manager"}.items():
        books.ok("member", "physics", login, "--role", given)
    mirror(books, physics={"members": ["ben"], "managers": ["ben"]})
    assert [role(books, login) for login in ("ada", "ben", "cy")] == ["member", "none", "manager"]


def test_an_admin_can_hand_a_membership_back(books):
    books.apply()
    books.import_jobs(record(1, 0, H), record(99, 0, H, user="zed"))
    given = {"ada": "none", "ben": "none", "cy": "manager"}
    for login in given:
        for word in (given[login], "auto"):
            assert books.http("PUT", "members", json={"project": "physics", "user": login, "role": word}).ok
    assert [role(books, login) for login in given] == ["member", "none", "none"]  # by their jobs
    mirror(books, physics={"managers": ["ben"]})
    assert [role(books, login) for login in given] == ["none", "manager", "none"]


def test_whoever_ran_on_two_clusters_leaves_when_neither_lists_them(books):
    books.apply(more=DENEB)
    books.import_jobs(record(1, 0, H), record(99, 0, H, user="zed"))
    books.post("runs", {"cluster": "deneb", "runs": [record(2, 0, H)]})
    mirror(books, physics={})
    assert role(books, "ada") == "member"
    mirror(books, "deneb", physics={})
    assert role(books, "ada") == "none"


def test_one_cluster_does_not_undo_another(books):
    books.apply(more=DENEB)
    books.import_jobs(record(99, 0, H, user="zed"))
    books.post("runs", {"cluster": "deneb", "runs": [record(1, 0, H, user="cy")]})
    mirror(books, physics={"members": ["ada", "ben"]})
    assert role(books, "cy") == "member"
    mirror(books, "deneb", physics={"managers": ["ada"]})
    mirror(books, physics={"members": ["ada", "ben"]})
    assert [role(books, login) for login in ("ada", "ben", "cy")] == ["manager", "member", "none"]
    mirror(books, "deneb", physics={})
    assert role(books, "ada") == "member"


def test_a_token_mirrors_only_its_own_clusters_site(books):
    books.apply(more=toml("[site.south]", SITE) + toml("[machine.s]", MACHINE | {"site": "south", "cluster": "deneb"}))
    books.import_jobs(record(1, 0, H), record(99, 0, H, user="zed"))
    token = books.token("scheduler", cluster="deneb")
    assert mirror(books, "vega", token, physics={}) == 403
    mirror(books, "deneb", token, physics={"managers": ["ada"]}, **{"north/physics": {"managers": ["north/ada"]}})
    for login, jobs in {"north/zed": ["99"], "north/ada": ["1"], "south/ada": []}.items():
        assert [run["job_id"] for run in books.json("jobs", token=books.token("user", login))] == jobs
