"""Which events send a message, to whom, and how often."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulebook.features.notices.warnings import Seen, step
from tests.features.notices.conftest import DAY, NOW, H, job
from tests.harness import KWH, MACHINE, SITE, batch, meter, record, toml

FEBRUARY = 31 * DAY


def test_nothing_is_queued_until_it_is_set_up(books):
    books.apply()
    books.import_jobs(job(1))
    assert books.json("messages", "send") == {"sent": 0, "waiting": 0}
    assert books.run("messages", "test", "ada").status == 1
    assert books.json("messages", "log") == []


def test_a_job_is_summed_up_once_whatever_corrects_it(post, books):
    books.ok("grant", "physics", 100, "kWh")
    books.ok("cap", "physics", "ada", 5, "kWh")
    books.import_jobs(job(1, kwh=2))
    (mail,) = post.round()
    assert "Of that, you may use 3: your cap is 5 kWh." in mail.text
    assert (mail.to, mail["Subject"]) == (["ada@example.org"], "Job 1 on vega: completed, 2 kWh")
    for words in ("200 g CO2e", "8 core-hours", "physics has 98 of 100 kWh available", "joulebook explain vega:1:"):
        assert words in mail.text
    post.at(NOW + H)
    books.import_grid((NOW - H, NOW, 500))
    books.import_jobs(job(1, kwh=3))
    books.ok("adjust", 1, "--waive", "--reason=x")
    post.at(NOW + H + 60)
    books.import_jobs(job(1, NOW + 60, kwh=3))  # replaced by a run with another start
    assert len(books.runs()) == 1
    assert not post.round(NOW + 2 * H)


def test_switching_on_and_old_history_send_nothing(unswitched, books):
    books.ok("grant", "physics", 1, "kWh", "--from=2026-01-10")
    books.import_jobs(job(1), job(2, -5 * DAY))
    assert not unswitched.round()
    books.import_jobs(*(job(k, -k * H, user=f"u{k}") for k in range(3, 200)), job(200, NOW - 3 * H, project="other"))
    assert not unswitched.round(NOW + H)
    books.import_jobs(job(201, NOW + DAY, project="other"))
    assert not unswitched.round(NOW + 3 * DAY)  # the service was down


def test_an_array_of_ten_thousand_tasks_sends_one_message(post, books):
    def task(k, end, **fields):
        return job(f"77_{k}", end, kwh=0.5, **{"raw_id": str(1000 + k)} | fields)

    books.import_jobs(record("77_0", NOW, None, raw_id="1000"))
    for wave in range(3):
        post.at(end := NOW + 2 * H * (wave + 1))
        books.import_jobs(*(task(k, end) for k in range(1 + wave, 10_000, 3)))
        assert not post.round(end + 1.5 * H)  # a task still runs
    post.at(NOW + 8 * H)
    books.import_jobs(task(0, NOW + 8 * H, state="FAILED") | {"start": record(0, NOW, None)["start"]})
    assert not post.round()
    assert post.subjects(NOW + 9 * H) == ["Array 77 on vega: 9,999 completed, 1 failed, 5,000 kWh"]
    books.import_jobs(task(10_000, NOW + 9 * H))
    assert not post.round(NOW + 12 * H)


def test_an_array_waits_for_tasks_that_are_only_queued(post, books):
    books.import_jobs(job("77_0", raw_id="78"))
    group = {"user": "ada", "project": "physics", "nodes": 1, "cores": 8, "time_limit_s": H, "jobs": {"77": 1}}
    assert books.http("PUT", "queue", json={"groups": [group]}).json()["jobs"] == 1
    assert not post.round() + post.round(NOW + 5 * H)
    books.import_jobs(job("77_1", NOW + 5 * H, raw_id="77"))
    assert not post.round()
    assert post.subjects(NOW + 6 * H) == ["Array 77 on vega: 2 completed, 2 kWh"]


def test_jobs_that_end_close_together_share_a_message(post, books):
    books.import_jobs(job(1))
    assert len(post.round()) == 1
    books.import_jobs(*(job(k, kwh=k) for k in range(2, 32)), job(99, user="bob"))
    assert [mail.to for mail in post.round(NOW + 60)] == [["bob@example.org"]]
    (mail,) = post.round(NOW + 900)
    assert mail["Subject"] == "30 jobs have ended: 495 kWh"
    assert mail.text.count("- Job") == 20
    assert "- Job 31 on vega, completed: 31 kWh" in mail.text


def test_a_metered_job_waits_for_its_last_readings(post, books):
    books.send(batch([NOW - H, NOW - 300], meter("node", [0, 0.55 * KWH])))
    books.record(record(1, NOW - H, NOW, cores=64))
    books.ok("settle")
    assert not post.round(NOW + 300)
    books.send(batch([NOW - 300, NOW], meter("node", [0, 0.1 * KWH])))
    books.ok("settle")
    assert "650 Wh (100% metered)" in post.round(NOW + 420)[0].text


def test_a_requeued_job_is_told_of_when_it_has_really_ended(post, books):
    books.import_jobs(job(1, state="PREEMPTED"))
    assert not post.round()
    post.at(NOW + 1800)
    books.import_jobs(record(1, NOW + 60, NOW + 1800, energy_j=KWH, state="COMPLETED"))
    assert post.subjects() == ["Job 1 on vega: completed, 2 kWh"]


def test_warnings_at_80_and_100_percent_and_again_after_a_new_grant(post, books):
    books.env["JOULEBOOK_MESSAGES"] = "warnings"
    books.ok("grant", "physics", 10, "kWh", "--enforce")
    books.ok("member", "physics", "eve", "--role=manager")
    books.ok("member", "physics", "bob", "--role=none")
    books.import_jobs(job(1, kwh=7.9), job(2, kwh=50, project="biology", user="zoe"))
    assert not post.round()
    books.import_jobs(job(3, kwh=0.1))
    mails = post.round()
    assert sorted(mail.to for mail in mails) == [["ada@example.org"], ["eve@example.org"]]
    assert {mail["Subject"] for mail in mails} == {"Project physics has used 80% of its allocation"}
    assert "Available  2 kWh" in mails[0].text
    books.ok("adjust", 3, "--waive", "--reason=x")
    assert not post.round()
    books.import_jobs(job(4, kwh=1))
    assert not post.round()
    books.import_jobs(job(5, kwh=2))
    assert post.subjects() == ["Project physics has used all of its allocation"] * 2
    books.ok("grant", "physics", 10, "kWh")
    books.import_jobs(job(6, kwh=1))
    assert not post.round()
    books.import_jobs(job(7, kwh=5))
    assert post.subjects() == ["Project physics has used 80% of its allocation"] * 2


@given(st.lists(st.integers(0, 150), min_size=1))
def test_each_level_of_an_allocation_is_told_once(charges):
    seen, told = None, []
    for charged in charges:
        level, seen = step(seen, Seen(0, 100, charged))
        told += [level] * bool(level)
    assert told == sorted(set(told))
    assert max(told, default=0) == (100 if max(charges) >= 100 else 80 if max(charges) >= 80 else 0)


def test_a_digest_follows_each_month_once(post, books):
    books.env["JOULEBOOK_MESSAGES"] = "digest"
    december = job(1, -5 * DAY, kwh=7), job(2, -5 * DAY, user="bob")
    books.import_jobs(*december, job(3, DAY, kwh=2), job(4, 2 * DAY, project="biology"), job(5, FEBRUARY, kwh=9))
    assert not post.round(FEBRUARY + H)
    (mail,) = post.round(FEBRUARY + DAY)
    assert mail["Subject"] == "Your computing in 2026-01: 3 kWh, 300 g CO2e"
    for words in ("2 of your runs", "The month before: 7 kWh", "- physics: 1 run, 2 kWh", "- biology: 1 run, 1 kWh"):
        assert words in mail.text
    assert not post.round(FEBRUARY + 2 * DAY)
    assert post.subjects(FEBRUARY + 29 * DAY) == ["Your computing in 2026-02: 9 kWh, 900 g CO2e"]


def test_addresses_by_person_by_file_and_by_site(post, books):
    south = toml("[site.south]", SITE) + toml("[machine.s]", MACHINE | {"site": "south", "cluster": "deneb"})
    books.apply(more=south)
    books.import_jobs(job(1), job(2, user="bob"), job(3, user="eve"), job(4, user="a@b.org,c"))
    books.post("runs", {"cluster": "deneb", "runs": [job(5)]})
    books.ok("messages", "address", "bob", "robert@uni.example")
    refused = books.run("messages", "addresses", books.file("user,email\neve,e@lab.example\nbob,bob at home\n"))
    assert (refused.status, ":3: email: expected an address" in refused.err) == (1, True)
    # Two people are called ada, so neither is ada@example.org.
    assert sorted(mail.to[0] for mail in post.round()) == ["e@lab.example", "robert@uni.example"]
    assert post.log("error").count(("the person has no address",)) == 3
    books.env["JOULEBOOK_MAIL_DOMAIN"] = "north=n.example, south=s.example"
    assert books.json("messages", "show", "--user=south/ada")["address"] == "ada@s.example"
    books.ok("person", "join", "south/ada", "eve", "--yes")
    assert "another site" in books.run("messages", "address", "eve", "", token=books.token("admin", site="north")).err
    assert "only an admin" in books.run("messages", "address", "bob", "x@y.z", token=books.token("user", "bob")).err


@pytest.mark.parametrize("command", [["retire", "ada"], ["forget", "ada", "--yes"]])
def test_a_leaver_gets_nothing_not_even_what_was_waiting(post, books, command):
    books.import_jobs(job(1))
    books.ok("messages", "address", "ada", "lovelace@uni.example")
    post.box.refusals["lovelace@uni.example"] = "451 later"
    assert not post.round()
    post.box.refusals.clear()
    books.ok("person", *command)
    books.import_jobs(job(2, NOW - 60))
    assert not post.round(NOW + H)
    assert not post.round(FEBRUARY + DAY)
    with books.db.read() as conn:
        kept = str([conn.exec_driver_sql(f"SELECT * FROM {table}").all() for table in ("outbox", "recipients")])
    assert "physics" not in kept
    assert command[0] == "retire" or "lovelace" not in kept
