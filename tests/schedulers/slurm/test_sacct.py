"""The traps of `sacct -P`, each in a few lines of our own."""

import pytest

from joulebook.files import table
from tests.databases import briefly_on
from tests.harness import GPUS, KWH, T0, joules

pytestmark = briefly_on("sqlite")
H = 3600
ROW = {
    "JobID": "1",
    "User": "ada",
    "Account": "physics",
    "State": "COMPLETED",
    "Start": "2026-01-01T00:00:00",
    "End": "2026-01-01T01:00:00",
    "Elapsed": "01:00:00",
    "AllocTRES": "cpu=64,mem=1G,node=1",
    "NodeList": "n1",
}


def dump(*rows):
    """Each row is `ROW` with some fields changed, or a line as it stands."""
    columns = list(dict.fromkeys([*ROW, *(key for row in rows if isinstance(row, dict) for key in row)]))
    lines = (row if isinstance(row, str) else "|".join(str((ROW | row).get(c, "")) for c in columns) for row in rows)
    return "\n".join(["|".join(columns), *lines, ""])


def load(books, *rows):
    return books.run("import", "jobs", books.file(dump(*rows)), "--cluster", "vega")


def test_four_jobs_on_a_node_do_not_each_pay_its_figure(books):
    books.apply(machine={"cpu_tdp_w": 400})
    shared = {"AllocTRES": "cpu=16,node=1", "TotalCPU": "16:00:00", "ConsumedEnergyRaw": 400 * H}
    load(books, *(shared | {"JobID": id} for id in range(4)))
    assert list(books.energies().values()) == joules([0.1 * KWH] * 4)


def test_steps_are_never_added_to_their_job(books):
    books.apply()
    load(books, *({"JobID": id, "ConsumedEnergy": "4.58M"} for id in ("1", "1.batch", "1.extern")))
    assert books.energies() == joules({"1": 4.58e6})


@pytest.mark.parametrize("chunk", [1, 2, 1000])
def test_the_step_that_spans_the_job_gives_its_energy(books, chunk, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ROWS", chunk)
    books.apply()
    two = {"AllocTRES": "cpu=128,node=2", "NodeList": "n[1-2]"}
    figures = [("1", 0, {}), ("1.0", 7, {}), ("1.batch", 900, {}), ("2", "", two), ("2.batch", 800, {})]
    figures += [("3", 5, two), ("3.extern", 700, two), ("4", 2**64 - 2, {}), ("5.batch", 600, {})]
    assert load(books, *({"JobID": id, "ConsumedEnergyRaw": j} | more for id, j, more in figures)).status == 0
    assert books.energies() == joules({"1": 900, "2": 1280 * H, "3": 700, "4": 640 * H})


def test_a_requeued_job_imported_twice_is_two_runs(books):
    books.apply()
    again = {"Start": "2026-01-01T02:00:00", "End": "2026-01-01T03:00:00", "ConsumedEnergyRaw": 3 * KWH}
    for _ in range(2):
        load(books, {"State": "REQUEUED", "ConsumedEnergyRaw": 2 * KWH}, again)
    total = books.json("report")["total"]
    assert (total["runs"], total["energy_j"]) == (2, 5 * KWH)
    ambiguous = books.run("explain", 1)
    assert ambiguous.status == 1
    assert f"vega:1:{T0 + 2 * H}" in ambiguous.err
    assert books.json("explain", f"vega:1:{T0}")["energy_j"] == 2 * KWH


def test_good_rows_are_kept_and_the_unreadable_one_is_listed(books):
    books.apply()
    never = {"JobID": 3, "State": "CANCELLED by 7", "Start": "None", "Elapsed": "00:00:00", "AllocTRES": ""}
    result = load(books, {"ReqMem": "1G"}, {"JobID": 2, "ReqMem": "0n"}, never, "what is this")
    assert (result.status, result.err) == (1, f"{books.directory}/file.txt:5: expected 10 fields, got 1\n")
    assert {job: run["charge"] for job, run in books.runs().items()} == {"1": 0.64, "2": 0.64, "3": 0}


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("rest", [{}, {"Start": "2026-01-01T00:20:00", "Elapsed": "00:40:00"}])
def test_a_resized_job_is_one_run_in_segments(books, rest, together):
    books.apply()
    first = {"State": "RESIZING", "End": "2026-01-01T00:20:00", "Elapsed": "00:20:00", "NodeList": "n[1-3]"}
    first["AllocTRES"] = "cpu=192,node=3"
    for rows in [[first, rest]] if together else [[rest], [first]]:
        assert load(books, *rows).status == 0
    assert books.runs()["1"]["run_id"] == f"vega:1:{T0}"
    total = books.json("report")["total"]
    assert (total["runs"], total["core_hours"]) == pytest.approx((1, 64 + 64 * 2 / 3))


@pytest.mark.parametrize("order", [1, -1])
def test_an_array_task_is_the_same_run_with_or_without_its_raw_id(books, order):
    books.apply()
    for row in [{"JobID": "5_2"}, {"JobID": "5_2", "JobIDRaw": "16"}][::order]:
        load(books, row)
    assert [(run["job_id"], run["run_id"]) for run in books.json("jobs")] == [("5_2", f"vega:16:{T0}")]
    assert books.json("explain", "5_2") == books.json("explain", "16")


@pytest.mark.parametrize(
    ("tres", "gpus", "cards"),
    [
        ("gres/gpu:a100=1,gres/gpu:v100=1,gres/gpu=2", 2, 2),
        ("gres/gpu:a100=1,gres/gpu:v100=1", 2, 2),
        ("gres/gpumem=8G,gres/gpuutil=50", 0, 0),
        ("gres/gpu:nvidia_h100_80gb_hbm3_2g.20gb=1,gres/gpu=1", 1, 2 / 7),
    ],
)
def test_gpus_are_counted_once(books, tres, gpus, cards):
    books.apply(machine=GPUS)
    load(books, {"AllocTRES": f"billing=999,cpu=8,{tres},node=1"})
    assert (books.part(1)["gpu_hours"], books.part(1)["gpu_held"]) == pytest.approx((gpus, cards))


@pytest.mark.parametrize(("delimiter", "quote"), [("\x1f", ""), ("\t", ""), (";", ""), (",", '"'), ("|", '"')])
def test_other_delimiters_and_a_dump_saved_from_a_spreadsheet(books, delimiter, quote):
    books.apply()
    row = ROW | {"Job Name": "a|b", "ConsumedEnergyRaw": "111"}
    lines = (delimiter.join(quote + cell + quote for cell in cells) for cells in (row, row.values()))
    books.ok("import", "jobs", books.file("\r\n".join(lines) + "\r\n" * (not quote)))
    assert books.energies() == joules({"1": 111})


def test_the_command_passes_on_the_columns_the_delimiter_and_the_time_format(books):
    books.apply()
    row = ROW | {"Start": "00h00 13.01.26", "End": "01h00 13.01.26", "ConsumedEnergyRaw": "111"}
    options = "--columns", ",".join(row), "--delimiter", "XYZ", "--time-format", "%Hh%M %d.%m.%y"
    books.ok("import", "jobs", books.file("XYZ".join(row.values()) + "\n"), *options)
    run = books.runs()["1"]
    assert (run["start"], run["energy_j"]) == ("2026-01-13T00:00:00+00:00", joules(111))


@pytest.mark.parametrize("mark", ".,\u00a0")
def test_whole_numbers_that_a_spreadsheet_grouped(books, mark):
    books.apply()
    text = dump({"ElapsedRaw": f"3{mark}600", "ConsumedEnergyRaw": f"1{mark}234{mark}567"}).replace("|", ";")
    books.ok("import", "jobs", books.file(text))
    assert (books.runs()["1"]["core_hours"], books.energies()["1"]) == (64, joules(1234567))


def test_commas_between_fields_are_told_from_those_of_tres_and_ranges(books):
    books.apply()
    rows = {"AllocTRES": "cpu=128,node=2", "NodeList": "n[1,3]"}, {"JobID": 2, "NodeList": "a1,b1"}
    result = books.run("import", "jobs", books.file(dump(*rows).replace("|", ",")))
    assert ":3: expected 9 fields, got 10; a delimiter in a value" in result.err
    assert {job: run["core_hours"] for job, run in books.runs().items()} == {"1": 128}


@pytest.mark.parametrize(("form", "message"), [("%D %T", ":2: start: expected a time of the form"), ("%H", "got '%H'")])
def test_a_time_format_that_does_not_fit(books, form, message):
    books.apply()
    assert message in books.run("import", "jobs", books.file(dump({})), "--time-format", form).err


def test_start_and_elapsed_give_the_end(books):
    books.apply(site={"timezone": "Europe/Paris"})
    log = """JobID|User|Account|State|Start|Elapsed|Suspended|NCPUS
1|ada|physics|COMPLETED|2026-03-29T01:30:00|01:00:00|00:30:00|8
2|ada|physics|RUNNING|2026-03-29T01:30:00|01:00:00|00:00:00|8
3|ada|physics|CANCELLED|None|00:00:00|00:00:00|8
4|ada|physics|COMPLETED|2025-10-26T02:30:00|01:00:00|00:00:00|8
5|ada|physics|COMPLETED|2026-03-29T01:30:00||00:00:00|8
"""
    result = books.run("import", "jobs", books.file(log))
    assert {job: run["end"] for job, run in books.runs().items()} == {"1": "2026-03-29T02:00:00+00:00", "2": None}
    assert books.json("report")["total"]["core_hours"] == 8
    assert ":5: start, end: clocks in Europe/Paris went back" in result.err
    assert ":6: elapsed: expected a duration" in result.err


def test_no_value_is_missing_and_not_a_number(books):
    books.apply(machine=GPUS)
    tres = f"cpu={2**32 - 2},mem={2**64 - 2}M,node=65534,gres/gpu=-2,energy={2**64 - 1}"
    row = {"AllocTRES": tres, "NCPUS": 8, "ElapsedRaw": 2**32 - 2, "TotalCPU": "213503982334-14:25:51"}
    assert load(books, row | {"Submit": 2**32 - 2}).status == 0
    assert books.energies() == joules({"1": 80 * H})


def test_bars_in_two_columns_of_free_text_leave_one_reading_that_fits(books):
    books.apply()
    row = {"JobName": "a|b", "NNodes": 1, "ConsumedEnergyRaw": 111, "SubmitLine": "x || y", "QOS": "fast"}
    assert load(books, row).status == 0
    assert books.energies() == joules({"1": 111})


@pytest.mark.parametrize(("last", "kept"), [("deneb", ["1", "2", "3", "4"]), ("vega", ["4"]), ("altair", [])])
def test_only_the_last_row_shows_whether_a_log_is_of_one_cluster(books, monkeypatch, last, kept):
    monkeypatch.setattr(table, "CHUNK_ROWS", 1)
    books.apply()
    result = load(books, *({"JobID": id, "Cluster": "deneb"} for id in (1, 2, 3)), {"JobID": 4, "Cluster": last})
    assert (sorted(books.runs()), result.err.count("cluster: expected vega")) == (kept, 4 - len(kept))


def test_a_row_that_free_text_makes_ambiguous_is_refused(books):
    books.apply()
    result = load(books, {"JobName": "a|7", "ConsumedEnergyRaw": 111, "Comment": ""})
    assert ":2: expected 12 fields, got 13; a delimiter in free text" in result.err
    assert books.runs() == {}


def test_elapsed_time_settles_the_repeated_autumn_hour_where_it_can(books):
    books.apply(site={"timezone": "Europe/Paris"})
    times = [("01:30", "02:30", "02:00:00"), ("02:50", "02:10", "00:20:00"), ("02:10", "02:20", "00:10:00")]
    rows = (
        {"JobID": id, "Start": f"2025-10-26T{start}:00", "End": f"2025-10-26T{end}:00", "Elapsed": elapsed}
        for id, (start, end, elapsed) in enumerate(times)
    )
    assert ":4: start, end: clocks in Europe/Paris went back" in load(books, *rows).err
    assert [(run["start"][11:16], run["end"][11:16]) for run in books.json("jobs")] == [
        ("00:50", "01:10"),
        ("23:30", "01:30"),
    ]


def test_a_dump_that_lacks_columns_gets_the_command_that_has_them(books):
    books.apply()
    result = books.run("import", "jobs", books.file("JobID|State|Elapsed|NCPUS\n1|COMPLETED|00:01:00|4\n"))
    assert "the log lacks User or UID; Account; Start; End. Dump it with: SLURM_TIME_FORMAT=%s sacct" in result.err
    assert "--columns" in books.run("import", "jobs", books.file(dump({}).partition("\n")[2])).err


def test_a_dump_of_several_clusters_gives_only_the_one_asked_for(books):
    books.apply()
    result = load(books, {"JobID": 2, "Cluster": "deneb"}, {"Cluster": "vega"})
    assert (list(books.runs()), result.status) == (["1"], 1)


def test_one_short_srun_is_not_the_energy_of_a_whole_job(books):
    books.apply()
    job = {"AllocTRES": "cpu=128,node=2", "NodeList": "n[1-2]", "ConsumedEnergyRaw": 2000}
    load(books, job, job | {"JobID": "1.batch", "ConsumedEnergyRaw": 1_800_000})
    load(books, job)  # nor does a later dump with no steps bring it back
    assert books.energies() == joules({"1": 1280 * H})


def test_a_dump_with_fewer_columns_takes_nothing_from_a_run(books):
    books.apply(machine=GPUS, tariffs=[{"qos_factors": {"fast": 2}}])
    load(books, {"AllocTRES": "cpu=8,gres/gpu=2,node=1", "QOS": "fast"})
    before = books.runs()
    poorer = "JobID|User|Account|Start|End|NCPUS\n1|ada|physics|2026-01-01T00:00:00|2026-01-01T01:00:00|8\n"
    books.ok("import", "jobs", books.file(poorer))
    assert books.runs() == before
    assert before["1"]["charge"] == 2 * 0.88


def test_two_runs_that_turn_out_to_be_one_are_charged_once(books):
    books.apply()
    for row in {"JobID": "5_2"}, {"JobID": "7"}, {"JobID": "5_2", "JobIDRaw": "7"}:
        load(books, row)
    assert (list(books.runs()), books.json("report")["total"]["charges"]) == (["5_2"], {"EBA-kWh": 0.64})


def test_a_log_read_again_in_the_right_time_zone_replaces_the_first_reading(books):
    assert "timezone = UTC" in books.apply()
    load(books, {})
    books.apply(site={"timezone": "Asia/Tokyo"})
    load(books, {})
    assert (books.runs()["1"]["start"], books.json("report")["total"]["runs"]) == ("2025-12-31T15:00:00+00:00", 1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_that_lost_its_seconds_is_the_same_run(books, order):
    books.apply()
    exact = {"Start": "2026-01-01T00:00:10", "End": "2026-01-01T00:00:46", "Elapsed": "00:00:36"}
    for row in [exact, exact | {"Start": "01.01.2026 00:00", "End": "01.01.2026 00:00"}][::order]:
        load(books, row)
    assert (books.runs()["1"]["start"][11:19], books.json("report")["total"]["core_hours"]) == ("00:00:10", 0.64)


def test_a_second_header_with_other_columns_stops_the_import(books):
    books.apply()
    result = load(books, {}, "|".join(ROW).replace("User|Account", "Account|User"), {"JobID": 2})
    assert ("line 3: here begins another header" in result.err, books.runs()) == (True, {})


def test_a_resize_shows_without_the_state(books):
    books.apply()
    rows = ["5|ada|p|2026-01-01T08:00:00|2026-01-01T10:00:00|1", "5|ada|p|2026-01-01T08:00:00|2026-01-01T09:00:00|64"]
    books.ok("import", "jobs", books.file("\n".join(["JobID|User|Account|Start|End|NCPUS", *rows, ""])))
    assert books.runs()["5"]["core_hours"] == 65


def test_elapsed_time_must_fit_between_start_and_end(books):
    books.apply()
    result = load(books, {"Elapsed": "40-00:00:00"}, {"JobID": 2, "Elapsed": "1:00"})
    assert ":2: elapsed: expected no more than end - start" in result.err
    assert {job: run["core_hours"] for job, run in books.runs().items()} == {"2": 64}


def test_windows_that_cut_a_job_count_its_energy_once(books):
    books.apply()
    for hour in (0, 2, 1, 2):
        piece = {"Start": f"2026-01-01T0{hour}:00:00", "End": f"2026-01-01T0{hour + 1}:00:00"}
        load(books, piece | {"ConsumedEnergyRaw": 1.5 * KWH})
    books.runs()
    assert books.json("report")["total"]["energy_j"] == joules(1.5 * KWH)
