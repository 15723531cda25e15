"""A login that passes to someone new, where only its UID says so."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from joulebook.books.access import uid_uses
from tests.harness import MACHINE, T0, record, toml
from tests.signing_in import SOUTH

H = 3600


@pytest.fixture
def books(books):
    books.apply(more=SOUTH + toml("[machine.other]", MACHINE | {"cluster": "lyra"}))
    return books


def send(books, *jobs, cluster="vega", user="ada"):
    """Each job is a number, which is also the hour of its start, and a UID."""
    runs = [record(number, number * H, number * H + 60, uid=uid, user=user) for number, uid in jobs]
    outcome = books.post("runs", {"cluster": cluster, "runs": runs})
    assert not outcome["refused"]
    return outcome


def dump(books, *jobs, user="ada"):
    rows = (f"{k}|{user}|{uid}|physics|COMPLETED|{T0 + k * H}|{T0 + k * H + 60}|cpu=1|n1\n" for k, uid in jobs)
    text = "JobID|User|UID|Account|State|Start|End|AllocTRES|NodeList\n" + "".join(rows)
    return books.json("import", "jobs", books.file(text), "--cluster", "vega")


def seen_by(books, user):
    books.runs()
    return sorted(int(run["job_id"]) for run in books.json("jobs", token=books.token("user", user)))


def by_person(books):
    found = {}
    for job, run in books.runs().items():
        found.setdefault(run["user"], set()).add(int(job))
    return sorted(map(sorted, found.values()))


def test_a_uid_of_0_retires_nobody(books):
    send(books, (1, 1001), (2, 0), (3, 1001))
    assert by_person(books) == [[1, 2, 3]]


def test_a_dump_with_another_uid_retires_the_earlier_holder(books):
    dump(books, (1, 1001), (2, 4294967294))
    old = books.token("user", "ada")
    assert any("joulebook person join north/ada ada~1" in note for note in dump(books, (5, 2002))["notes"])
    assert (seen_by(books, "ada"), books.http("GET", "runs", old).status_code) == ([5], 401)
    assert dump(books, (1, 1001), (5, 2002))["stored"] == 0
    assert [change["reason"] for change in books.json("audit") if change["action"] == "person retire"] == [
        "their login came with another UID"
    ]

    books.ok("person", "join", "north/ada", "ada~1", "--yes")
    dump(books, (1, 1001), (5, 2002), (6, 1001), (7, 2002))
    assert by_person(books) == [[1, 2, 5, 6, 7]]


HOLDERS = [[(1, 1001), (2, 1001)], [(4, 2002), (5, 2002)], [(7, 3003)]]


@pytest.mark.parametrize("logs", [[[job for jobs in HOLDERS for job in jobs]], *permutations(HOLDERS)])
def test_the_order_of_the_logs_does_not_matter(books, logs):
    for log in logs:
        send(books, *log)
    send(books, (0, None), (8, None))
    send(books, (9, 1001))  # the first holder's cron job
    assert by_person(books) == [[0, 1, 2, 9], [4, 5], [7, 8]]
    assert seen_by(books, "ada") == [7, 8]


def test_jobs_that_were_stored_without_uids_are_parted_when_they_come_again(books):
    send(books, (1, None), (5, None))
    send(books, (5, 2002))
    send(books, (1, 1001))
    assert seen_by(books, "ada") == [5]


def test_each_cluster_has_its_own_uids_and_an_admin_can_announce_a_new_one(books):
    send(books, (1, 1001))
    send(books, (2, 5005), cluster="lyra")
    books.ok("person", "unbind", "ada")
    send(books, (3, 2002))
    assert by_person(books) == [[1, 2, 3]]


def test_someone_with_two_logins_loses_only_the_one_that_passed_on(books):
    send(books, (1, 1001))
    send(books, (2, 1002), user="al")
    books.ok("person", "join", "ada", "al", "--yes")
    send(books, (3, 1002), user="al")
    send(books, (4, 2002))
    assert (seen_by(books, "al"), seen_by(books, "ada")) == ([1, 2, 3], [4])
    assert [person["name"] for person in books.json("person", "list")] == ["al", "ada"]


def test_a_forgotten_persons_uid_is_erased_and_stays_so(books):
    send(books, (1, 1001))
    assert '"uid": 1001' in books.ok("person", "export", "ada")
    books.ok("person", "forget", "ada", "--yes")
    send(books, (1, 1001))
    assert '"uid": 1001' not in books.ok("person", "export", "forgotten~1")


def undo(books, imported, *options):
    return books.json("undo", imported["id"], "--reason", "wrong dump", "--yes", *options)


@pytest.mark.parametrize(
    "wrong",
    [[(8, 9999)], [(1, 9999)], [(1, 7777), (4, 8888), (8, 9999), (9, 6666)]],
    ids=["later", "earlier", "several, and a stored job"],
)
def test_undoing_a_wrong_dump_reverses_its_retirement(books, wrong):
    send(books, (3, 1001), (4, 1001))
    books.ok("member", "physics", "ada", "--role", "manager")
    token = books.token("user", "ada")
    before = books.json("person", "show", "ada"), books.json("person", "list")
    imported = dump(books, *wrong)
    undo(books, imported, "--dry-run")
    assert len(books.json("person", "list")) > 1
    assert "ada had been taken for two" in undo(books, imported)["notes"][-1]
    assert (books.json("person", "show", "ada"), books.json("person", "list")) == before

    send(books, (0, None), (10, 1001), (11, None))
    books.runs()
    assert sorted(int(run["job_id"]) for run in books.json("jobs", token=token)) == [0, 3, 4, 10, 11]
    books.ok("verify")


@pytest.mark.parametrize("undone_first", [True, False])
def test_the_uid_of_an_undone_dump_retires_nobody(books, undone_first):
    send(books, (0, None))
    imported = dump(books, (1, 9999))
    if undone_first:
        undo(books, imported)
    send(books, (2, 1001))
    if not undone_first:
        undo(books, imported)
    assert seen_by(books, "ada") == [0, 2]


def test_a_handover_that_other_records_show_outlasts_an_undo(books):
    send(books, (1, 1001))
    wrong, right = dump(books, (3, 9999)), dump(books, (5, 2002))
    send(books, (4, None))
    again = dump(books, (5, 2002), (6, 2002))
    undo(books, wrong)
    undo(books, right)
    assert by_person(books) == [[1, 4], [5, 6]]
    undo(books, again)
    assert seen_by(books, "ada") == [1, 4]


def test_a_newcomer_is_one_person_on_two_clusters(books):
    send(books, (1, 1001))
    send(books, (2, 5005), cluster="lyra")
    send(books, (5, 2002))
    send(books, (4, 6006), (6, 6006), cluster="lyra")
    assert by_person(books) == [[1, 2], [4, 5, 6]]


def test_the_leavers_uid_on_another_cluster_does_not_retire_the_newcomer(books):
    send(books, (1, 1001))
    send(books, (2, 5005), cluster="lyra")
    send(books, (5, 2002))
    send(books, (6, 5005), cluster="lyra")
    send(books, (7, 6006), cluster="lyra")
    assert {5, 7} <= set(seen_by(books, "ada")) - {1, 2}


def test_a_credential_says_nothing_of_a_cluster_with_its_own_uids(books):
    send(books, (1, 1001))
    with books.db.write() as conn:
        uid_uses.add(conn, uid_uses.credential(1, "north", "ada", 1001))
    send(books, (2, 5005), cluster="lyra")
    assert by_person(books) == [[1, 2]]


def test_an_old_log_keeps_its_owner_after_their_uid_has_changed(books):
    send(books, (2, 1001))
    books.ok("person", "unbind", "ada")
    send(books, (3, 2002))
    dump(books, (1, 1001), (2, 1001))
    assert seen_by(books, "ada") == [1, 2, 3]


@pytest.mark.parametrize("said_first", [True, False])
def test_a_cluster_that_renumbers_retires_nobody(books, said_first):
    day = datetime.fromtimestamp(T0 + 50 * H, UTC).date()
    renumber = ["person", "renumber", "vega", "--on", day, "--yes"]
    send(books, (1, 1001))
    send(books, (2, 1002), user="bob")
    token = books.token("user", "bob")
    if said_first:
        books.ok(*renumber)
    runs = [record(k, k * H, k * H + 60, uid=2000 + k, user=user) for k, user in [(50, "ada"), (80, "bob")]]
    notes = books.post("runs", {"cluster": "vega", "runs": runs})["notes"]
    if not said_first:
        assert "person renumber vega" in notes[0]
        books.ok(*renumber)
    assert (by_person(books), books.http("GET", "runs", token).status_code) == ([[1, 50], [2, 80]], 200)
    send(books, (90, 3003))
    assert seen_by(books, "ada") == [90]


def test_an_old_log_from_before_a_renumbering_is_given_back(books):
    send(books, (80, 2002))
    dump(books, (1, 1001))
    books.ok("person", "renumber", "vega", "--on", datetime.fromtimestamp(T0 + 50 * H, UTC).date(), "--yes")
    send(books, (0, 1001))
    assert seen_by(books, "ada") == [0, 1, 80]


def test_an_undo_gives_back_one_of_two_logins(books):
    send(books, (1, 1001))
    send(books, (2, 1002), user="al")
    books.ok("person", "join", "ada", "al", "--yes")
    before = books.json("person", "list")
    undo(books, dump(books, (4, 9999)))
    assert books.json("person", "list") == before


def test_withdrawing_runs_reverses_their_retirement(books):
    send(books, (1, 1001))
    send(books, (50, 9999))
    day = datetime.fromtimestamp(T0 + 50 * H, UTC).date()
    books.ok("undo", "--cluster", "vega", "--from", day, "--to", day, "--reason", "another cluster's", "--yes")
    assert seen_by(books, "ada") == [1]


def test_an_undo_leaves_alone_people_whom_an_admin_has_joined(books):
    send(books, (1, 1001))
    imported = dump(books, (4, 9999))
    books.ok("person", "join", "north/ada", "ada~1", "--yes")
    assert (undo(books, imported)["notes"], seen_by(books, "ada")) == ([], [1])


def renumber(books, hour):
    books.ok("person", "renumber", "vega", "--on", datetime.fromtimestamp(T0 + hour * H, UTC).date(), "--yes")


def works(books, token):
    return books.http("GET", "runs", token).status_code == 200


def test_a_leavers_token_stays_revoked_when_their_log_is_undone_and_imported_again(books):
    first = dump(books, (1, 1001))
    books.ok("member", "physics", "ada", "--role", "manager")
    token = books.token("user", "ada")
    dump(books, (5, 5001))
    assert "are revoked" in undo(books, first)["notes"][-1]
    assert not works(books, token)
    dump(books, (1, 1001))
    assert (works(books, token), by_person(books), seen_by(books, "ada")) == (False, [[1], [5]], [5])
    assert "manager" not in books.ok("person", "show", "ada")


def test_undoing_a_wrong_uid_leaves_the_login_with_the_real_newcomer(books):
    dump(books, (1, 1001))
    leavers = books.token("user", "ada")
    wrong = dump(books, (9, 1003))
    strangers = books.token("user", "ada")
    dump(books, (5, 1002))
    undo(books, wrong)
    assert (works(books, leavers), works(books, strangers), seen_by(books, "ada")) == (False, False, [5])
    assert [person["state"] for person in books.json("person", "list")] == ["retired", "active"]


@pytest.mark.parametrize("order", ["r132", "r321", "13r2"])
def test_a_renumbering_joins_only_the_uids_on_either_side_of_it(books, order):
    jobs = {"1": (1, 1001), "2": (20, 1002), "3": (80, 5002)}
    for step in order:
        renumber(books, 50) if step == "r" else send(books, jobs[step])
    assert (by_person(books), seen_by(books, "ada")) == ([[1], [20, 80]], [20, 80])


def test_stored_runs_with_no_uid_go_to_whoever_held_the_login_then(books):
    send(books, (1, 1001), (2, None), (6, 1001), (9, None))
    dump(books, (4, 2002))
    assert by_person(books) == [[1, 2, 6], [4, 9]]


def test_unbinding_a_leaver_does_not_give_them_the_newcomers_uid(books):
    send(books, (1, 1001), (5, 2002))
    books.ok("person", "unbind", "ada~1")
    send(books, (0, 1001))
    assert seen_by(books, "ada") == [5]
