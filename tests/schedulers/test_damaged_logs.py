"""Logs that are cut short, forged or poorer than they should be give the right record or none."""

from io import BytesIO

import pytest

from joulebook.books.intake.jobs.log import Log, Options
from joulebook.files import streams, table
from joulebook.files.outcome import Outcome
from joulebook.schedulers import formats
from joulebook.schedulers.imports import guess_format
from joulebook.support.errors import Invalid
from tests.harness import T0, shared
from tests.schedulers.slurm.test_sacct import ROW, H, dump
from tests.schedulers.test_pbs import line
from tests.schedulers.test_readers import energies, read


def notes(text, timezone="UTC"):
    content = streams.unpacked(BytesIO(text.encode()))
    log = Log(content, Options(), "vega", set(), timezone, Outcome())
    list(formats.named(guess_format(content, log.options)).read(log))
    return " ".join(log.outcome.notes)


@pytest.mark.parametrize("delimiter", ["|", ";"])
@pytest.mark.parametrize("chunk", [1, 1000])
def test_a_dump_that_is_cut_anywhere_in_a_step_loses_that_job_alone(delimiter, chunk, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", chunk)
    rows = [{"JobID": id, "ConsumedEnergyRaw": j} for id, j in [(6, 600), (17, 5), ("17.extern", 1800)]]
    text = dump(*rows).replace("|", delimiter)
    assert energies(read(text)[0]) == {"6": 600, "17": 1800}
    step = text.index("17.extern")
    for size in (step - 1, step + 1, step + 3, step + 6, step + 30, len(text) - 5, len(text) - 2, len(text) - 1):
        records, refused = read(text[:size])
        assert (energies(records), refused[3]) == ({"6": 600}, table.CUT_SHORT), text[:size]


@pytest.mark.parametrize("last", [{"ExitCode": "0:0"}, {"Submit": "2026-01-01T00:00:00"}])
def test_a_last_line_whose_fields_are_plainly_whole_needs_no_line_break(last):
    records, refused = read(dump(last)[:-1])
    assert (list(records), refused) == (["1"], {})


def test_a_pbs_record_that_is_cut_short_is_refused():
    records, refused = read(line(1) + line(2).partition(":00:00 run_count")[0])
    assert (list(records), refused) == (["1"], {2: table.CUT_SHORT})


FORGED = "|".join((ROW | {"JobID": "99", "User": "bob", "JobName": "y"}).values())


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([{"JobName": f"x\n{FORGED}"}, {"JobID": "1.batch"}], ["1", "2"]),
        ([{"JobName": f"x\n{FORGED}\n{FORGED.replace('99', '99.batch')}"}, {"JobID": "1.extern"}], ["1", "2"]),
        ([{"JobName": f"x\n{FORGED}|fast\n{FORGED}|fast\nz", "QOS": "slow"}], ["2"]),
        ([{"JobName": f"x\n{FORGED}", "QOS": "slow"}], ["2"]),
        ([{"JobName": f"x|fast\n{FORGED}", "QOS": "slow"}, {"JobID": "1.batch"}], ["2"]),
    ],
    ids=[
        "before a step",
        "with a step of its own",
        "inside a row",
        "ending with the row's own fields",
        "with fields of its own",
    ],
)
def test_a_forged_row_is_refused_where_it_shows(rows, kept):
    records, refused = read(dump(*rows, {"JobID": 2}))
    assert list(records) == kept
    assert "forged in the free text of line 2" in refused[3]


def test_rows_that_were_sorted_are_not_taken_for_forged():
    records, refused = read(dump(*({"JobID": id, "JobName": "a"} for id in (1, 2, "1.batch", "2.batch"))))
    assert (list(records), refused) == (["1", "2"], {})


def test_rows_that_were_sorted_with_their_steps_last_are_not_taken_for_forged():
    records, refused = read(dump(*({"JobID": id, "JobName": "a"} for id in (1, 2, 3, "3.batch", "2.batch", "1.batch"))))
    assert (list(records), refused) == (["1", "2", "3"], {})


def test_a_row_with_no_user_cannot_end_a_forgery():
    rows = (
        f"{id}|a|{user}|p|{T0}|{T0 + H}|1\n"
        for id, user in [(1, "ada"), (2, "bob"), ("2.batch", ""), ("1.batch", ""), (3, "ada")]
    )
    records, refused = read("JobID|JobName|User|Account|Start|End|NCPUS\n" + "".join(rows))
    assert (list(records), refused) == (["1", "2", "3"], {})


@pytest.mark.parametrize(("day", "requeued"), [("2026-10-25", False), ("2026-10-20", True)])
def test_submits_out_of_order_show_no_requeue_when_the_clocks_go_back(day, requeued):
    times = [("00:10", "00:20", "00:30"), ("02:50", "04:00", "05:00"), *[("02:10", "04:00", "05:00")] * 2]
    rows = (
        {"JobID": id, "Elapsed": ""}
        | {k: f"{day}T{t}:00" for k, t in zip(("Submit", "Start", "End"), row, strict=True)}
        for id, row in enumerate(times, 1)
    )
    assert ("without -D" in notes(dump(*rows), "Europe/Paris")) == requeued


def test_free_text_is_warned_of():
    assert "free text (comment, jobname)" in notes(dump({"JobName": "a", "Comment": ""}))
    assert notes(dump({})) == ""


@pytest.mark.parametrize(("file", "lacks"), [("sacct-P", True), ("sacct-P-X", True), ("sacct-P-D", False)])
def test_a_real_dump_without_its_duplicates_is_pointed_out(file, lacks):
    assert ("jobs such as 20 seem" in notes(shared(f"jobs/sandbox-22.05/{file}.txt").read_text())) == lacks


def test_restarts_show_that_attempts_are_missing():
    again = {"Restarts": 1, "Start": "2026-01-01T02:00:00", "End": "2026-01-01T03:00:00"}
    assert "without -D" in notes(dump(again))
    assert notes(dump({"State": "REQUEUED", "Restarts": 0}, again)) == ""


def test_a_job_that_is_over_but_has_no_end():
    lost = {"State": "CANCELLED by 7", "End": "Unknown", "Elapsed": "00:30:00", "Timelimit": "01:00:00"}
    never = {"JobID": 3, "Submit": ROW["Start"], "Start": "None", "Elapsed": "00:00:00", "AllocTRES": ""}
    records, refused = read(dump(lost, lost | {"JobID": 2, "Elapsed": "9-00:00:00"}, lost | never))
    assert {id: record["end"] / 1000 - T0 for id, record in records.items()} == {"1": H / 2, "3": 0}
    assert "far beyond the job's limit" in refused[3]
    assert read(line(fields={"end": None}))[0]["1"]["end"] == (T0 + H) * 1000


def test_a_dump_that_r_saved_and_one_with_gpus_in_allocgres():
    records, refused = read(dump({"ConsumedEnergyRaw": "NA", "AllocGRES": "gpu:v100:2,gpu:1,mic:4"}))
    assert (records["1"]["energy_j"], records["1"]["gpus"], refused) == (None, 3, {})


TORQUE = {"exec_vnode": None, "exec_host": "n1/0", "Resource_List.ncpus": None}


@pytest.mark.parametrize(
    ("fields", "cores"),
    [
        ({}, 1),
        ({"Resource_List.ncpus": 16}, 16),
        ({"Resource_List.procs": 16, "Resource_List.nodes": 1}, 16),
        ({"Resource_List.mppwidth": 48, "Resource_List.mppdepth": 2}, 96),
        ({"Resource_List.select": "2:ncpus=8+ncpus=4", "exec_host": "n1/0+n2/0+n3/0"}, 20),
        ({"Resource_List.nodes": "2:ppn=8", "exec_host": "n1/0+n2/0"}, 16),
        ({"total_execution_slots": 4}, 4),
    ],
)
def test_a_size_in_another_field_does_not_become_one_core(fields, cores):
    assert read(line(fields=TORQUE | fields))[0]["1"]["cores"] == cores


@pytest.mark.parametrize("key", ["Resource_List.size", "Resource_List.mppnodes"])
def test_a_size_that_cannot_be_read_is_refused(key):
    records, refused = read(line(fields=TORQUE | {key: 24}))
    assert (records, refused[1].partition(":")[0]) == ({}, key)


def test_a_sites_own_csv_is_not_told_to_run_sacct():
    with pytest.raises(Invalid, match=r"lacks project, cores, start, end; .* --columns project=HEADING,cores="):
        read("job_id,user,account,partition,processors,start_time,end_time,state\n")
    own = "job_id,user,account,ncpus,gpus,start,end\n1,ada,p,8,2,2026-01-01,2026-01-02\n"
    assert "so gpus did not count" in notes(own)
