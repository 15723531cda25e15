"""`sacct --json` and slurmrestd, in the shapes of their releases."""

import json

import pytest

from joulebook.files import json_items, streams
from tests.databases import briefly_on
from tests.harness import GPUS, T0, joules

pytestmark = briefly_on("sqlite")
H = 3600


def plain(number):
    return number


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


def job(id=1, number=plain, state="COMPLETED", start=0, end=H, tres=None, **more):
    held = [(*name.partition("/")[::2], count) for name, count in (tres or {"cpu": 64, "node": 1}).items()]
    return {
        "job_id": id,
        "user": "ada",
        "account": "physics",
        "nodes": "n1",
        "array": {"job_id": 0, "task_id": number(None)},
        "state": {"current": state},
        "time": {"start": T0 + start, "end": T0 + end, "elapsed": end - start},
        "tres": {"allocated": [{"type": type, "name": name, "count": count} for type, name, count in held]},
    } | more


def step(id, energy=0, cpu_s=0, name=""):
    total = {"seconds": cpu_s, "microseconds": 0}
    return {"step": {"id": id, "name": name}, "statistics": {"energy": {"consumed": energy}}, "time": {"total": total}}


def load(books, *jobs):
    return books.run("import", "jobs", books.file(json.dumps({"meta": {}, "jobs": jobs, "errors": []})))


@pytest.mark.parametrize(
    ("number", "batch"), [(plain, "batch"), (wrapped, {"job_id": 7, "step_id": "batch"}), (wrapped, "7.batch")]
)
def test_arrays_components_and_steps_in_each_releases_shape(books, number, batch):
    books.apply()
    steps = [step(0, number(5), name="extern"), step(batch, number(900))]
    task = job(7, number, array={"job_id": 5, "task_id": number(0)}, steps=steps)
    used = [step(batch, number(None), 3 * H), step(0, number(0), H)]
    part = job(9, number, het={"job_id": 8, "job_offset": number(1)}, tres={"cpu": 8, "energy": -2}, steps=used)
    assert load(books, task, part).status == 0
    assert books.energies() == joules({"5_0": 900, "8+1": (20 + 4 * 7.5) * H})


def test_requeued_and_resized_runs_are_not_taken_for_pending(books):
    books.apply()
    requeued = job(1, state=["PENDING", "REQUEUED"]), job(1, state=["COMPLETED"], start=H, end=2 * H)
    resized = job(2, state=["PENDING", "RESIZING"]), job(2, state=["COMPLETED"], end=2 * H, tres={"cpu": 8})
    assert load(books, *requeued, *resized, job(3, state=["PENDING"])).status == 0
    assert sorted((run["job_id"], run["core_hours"]) for run in books.json("jobs")) == [("1", 64), ("1", 64), ("2", 72)]


def test_a_mig_slice(books):
    books.apply(machine=GPUS)
    load(books, job(tres={"cpu": 8, "gres/gpu": 1, "gres/gpu:nvidia_h100_80gb_hbm3_3g.40gb": 1}))
    assert (books.part(1)["gpu_hours"], books.part(1)["gpu_held"]) == pytest.approx((1, 3 / 7))


@pytest.mark.parametrize("block", [1, 3, 2**18])
def test_brackets_and_escapes_in_text_are_not_nesting(books, monkeypatch, block):
    monkeypatch.setattr(streams, "BLOCK", block)
    books.apply()
    text = json.dumps({"jobs": [job(name="\\", comment='\\"' + "[" * 99, submit_line="caf\udce9")]}, ensure_ascii=False)
    books.ok("import", "jobs", books.file(("\ufeff" + text).encode(errors="surrogateescape")), "--format", "slurm-json")
    assert list(books.runs()) == ["1"]


def test_replies_one_after_another_and_one_with_no_jobs(books):
    books.apply()
    assert load(books).status == 0
    books.ok("import", "jobs", books.file("\n".join(json.dumps({"jobs": [job(id)]}) for id in (1, 2))))
    assert sorted(books.runs()) == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"jobs": [' + "[" * 1_000_000, "nested at most 32 deep"),
        ('{"jobs": [{"name": "' + "x" * 3_000_000, "may have at most 2 MiB"),
        (json.dumps({"jobs": [job(), job(2)]})[:-20], "breaks after item 1 of jobs"),
        ('{"jobs": [{"job_id": ' + "9" * 5000 + "}]}", "at most 100 digits"),
        ('{"jobs": [{"job_id": 1E+999999999}]}', "3 in its exponent"),
        ('{"jobs": [], "errors": [{"error": "Protocol authentication error"}]}', "Protocol authentication error"),
        ('{"nodes": []}', "expected a JSON object with a list of jobs"),
    ],
    ids=range(7),
)
def test_a_document_that_cannot_be_read_says_why(books, monkeypatch, text, message):
    monkeypatch.setattr(json_items, "MAX_ITEM", 2**21)
    books.apply()
    result = books.run("import", "jobs", books.file(text))
    assert (result.status, books.runs()) == (1, {})
    assert message in result.err
