"""CSV as people save and type it gives the clean file's result, or a message that names the cause."""

import pytest

from tests.databases import briefly_on
from tests.harness import joules, record

pytestmark = briefly_on("sqlite")
HEADER = "job_id,user,project,partition,nodes,cores,gpus,start,end,energy_j"
CLEAN = f"""{HEADER}
1,zoë,physics,main,"n[1,3]",8,0,2026-01-13T14:00:00Z,2026-01-13T15:30:00Z,1234567.5
2,ada,physics,main,n2,8,,2026-02-03T09:05:00Z,2026-02-03T10:05:00Z,
"""
SEMICOLONS = CLEAN.replace(",", ";").replace("1;3", "1,3")


def spelled(*times):
    text = CLEAN
    for old, new in zip(["01-13T14:00", "01-13T15:30", "02-03T09:05", "02-03T10:05"], times, strict=True):
        text = text.replace(f"2026-{old}:00Z", new)
    return text


VARIANTS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": "sep=;\n" + SEMICOLONS.replace("1234567.5", "1.234.567,5"),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "thousands": CLEAN.replace("1234567.5", '"1,234,567.5"'),
    "title and empty rows": "Jobs of 2026\n\n" + CLEAN.replace("\n2,", "\n,,,,,,,,,\n\n2,"),
    "headings": CLEAN.replace(HEADER, "Job ID, USER ,Project,Partition,Nodes,Cores,GPUs,Start,End,Energy (J)"),
    "accent typed apart": CLEAN.replace("ë", "e\u0308"),
    "ids saved as fractions, in a joined file": CLEAN + CLEAN.replace("\n1,", "\n1.0,"),
    "joined files": CLEAN + CLEAN,
    "site's time": spelled("2026-01-13 15:00", "2026/01/13 16:30:00", "2026-02-03T10:05:00", "2026-02-03 11:05"),
    "offsets": spelled("2026-01-13T09:00-05:00", "2026-01-13 21:00:00+0530", "2026-02-03 09:05 UTC", "1770113100"),
    "day first": spelled("13/01/2026 15:00", "13.01.2026 16:30", "03/02/2026 10:05", "3 Feb 2026 11:05"),
    "serial dates": spelled("46035.625", "46035.6875", "46056.42014", "46056.46181"),
    "named zones": spelled("2026-01-13 15:00 CET", "2026-01-13 17:30 (EET)", "2026-02-03 11:05 CEST", "1770113100"),
    **{
        f"{word} for nothing": CLEAN.replace(",,", f",{word},").replace(",\n", f",{word}\n")
        for word in ("NA", "NaN", "#N/A")
    },
    "month first": spelled("1/13/2026 3:00 PM", "1/13/2026 4:30 pm", "2/3/2026 10:05 AM", '"February 3, 2026 11:05"'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_result_as_a_clean_file(books, variant):
    books.apply(site={"timezone": "Europe/Paris"})
    books.ok("import", "jobs", books.file(VARIANTS[variant]))
    assert [(run["user"], run["start"][:16], run["end"][:16], run["energy_j"]) for run in books.json("jobs")] == [
        ("zoë", "2026-01-13T14:00", "2026-01-13T15:30", joules(1234567.5)),
        ("ada", "2026-02-03T09:05", "2026-02-03T10:05", joules(80 * 3600)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",8,0,", ",eight,0,", "cores: expected a number, got 'eight'"),
        (",8,0,", ",,0,", "cores: expected a number above 0, got nothing"),
        (",8,0,", ",NA,0,", "cores: expected a number above 0, got nothing"),
        ("\n1,", "\n1.23457E+11,", "a spreadsheet has rounded it"),
        (",8,0,", ",8,-1,", "gpus: expected 0 to"),
        ("1234567.5", "inf", "energy_j: expected a number"),
        ("1234567.5", "-5", "energy_j: expected joules"),
        ("1234567.5", '"1,234"', "thousands separator"),
        ("zoë", "", "user: expected a name"),
        ("zoë", "zo\udceb", "in UTF-8"),
        ("zoë", "a\0b", "printable"),
        ('"n[1,3]"', "n[1,3]", "expected 10 fields, got 11; put quotes"),
        ('"n[1,3]"', "n[3-1]", "nodes: expected a hostlist"),
        ('"n[1,3]"', "@group", "nodes: expected a hostlist"),
        ('"n[1,3]"', "n[1-999999999]", "at most 100,000 nodes"),
        ('"n[1,3]"', "2", "not a count"),
        ("2026-01-13T14:00:00Z", "yesterday", "start: expected a time such as"),
        ("2026-01-13T14:00:00Z", "", "start: expected a time for a job that ran"),
        ("2026-01-13T14:00:00Z", "01/02/2026 10:00", "whether the day or the month comes first"),
        ("2026-01-13T14:00:00Z", "2025-03-30 02:30", "whose clocks skip it"),
        ("2026-01-13T14:00:00Z", "2025-10-26 02:30", "this hour came twice"),
        ("2026-01-13T14:00:00Z", "2026-01-14T14:00:00Z", "end: expected a time that is not before start"),
    ],
)
def test_a_bad_row_is_listed_and_the_good_one_kept(books, old, new, message):
    books.apply(site={"timezone": "Europe/Paris"})
    file = books.file(CLEAN.replace(old, new).encode(errors="surrogateescape"))
    result = books.run("import", "jobs", file)
    assert (result.status, list(books.runs())) == (1, ["2"])
    assert result.err.startswith(f"{file}:2: ")
    assert message in result.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (CLEAN.encode("utf-16"), "as CSV in UTF-8"),
        (CLEAN.replace("cores", "cpus"), "the header lacks cores"),
        (CLEAN.replace("gpus", "cores"), "line 1: the column cores appears twice"),
        (CLEAN.replace('3]"', "3]"), ":2: a quote is left open, and takes in everything up to line 3"),
        ("x" * 2_000_000, "at most 1,000,000 characters"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(books, content, message):
    books.apply()
    result = books.run("import", "jobs", books.file(content))
    assert (result.status, books.runs()) == (1, {})
    assert message in result.err


def test_a_time_format_settles_the_order_of_day_and_month(books):
    books.apply()
    text = spelled("03/04/26 14:00", "03/04/26 15:30", "05/04/26 09:05", "05/04/26 10:05")
    books.ok("import", "jobs", books.file(text), "--time-format", "%d/%m/%y %H:%M")
    assert [run["start"][:16] for run in books.json("jobs")] == ["2026-04-03T14:00", "2026-04-05T09:05"]


def test_a_column_that_is_not_known_is_named(books):
    books.apply()
    assert "left out: 'energy_kwh'" in books.run("import", "jobs", books.file(CLEAN.replace("_j", "_kwh"))).err


def test_bad_intensities_are_listed(books):
    books.apply()
    rows = [
        "00:00Z,01:00Z,50",
        "01:00Z,02:00Z,",
        "02:00Z,03:00Z,-1",
        "03:00Z,03:00Z,5",
        "04:00Z,05:00Z,1",
        "04:00Z,05:00Z,2",
    ]
    text = "start,end,g_per_kwh\n" + "".join(
        "2026-01-01T" + row.replace("Z,0", "Z,2026-01-01T0") + "\n" for row in rows
    )
    result = books.run("import", "grid", books.file(text), "--zone", "FR")
    assert result.out == "1 values stored, 0 already known, 5 refused.\n"
    assert [line.split(":")[1:3] for line in result.err.splitlines()] == [
        *[["3", " g_per_kwh"], ["4", " g_per_kwh"], ["5", " end"]],
        *[["6", " g_per_kwh"], ["7", " g_per_kwh"]],
    ]


def test_a_second_header_with_other_columns_stops_the_import(books):
    books.apply()
    result = books.run("import", "jobs", books.file(CLEAN + CLEAN.replace("cores,gpus", "gpus,cores")))
    assert ("line 4: here begins another header" in result.err, books.runs()) == (True, {})


def test_a_count_that_may_be_in_thousands_is_refused(books):
    books.apply()
    text = "job_id\tuser\tproject\tcores\tstart\tend\n1\tada\tp\t1.024\t13.01.2026 08:00\t13.01.2026 09:00"
    assert "cores: expected a count with no mark in it" in books.run("import", "jobs", books.file(text)).err


def test_dotted_dates_put_the_month_first_where_the_file_shows_it(books):
    books.apply()
    books.import_jobs(
        *(
            {**record(n, 0, 0), "start": f"01.{d:02}.2026 23:00", "end": f"01.{d + 1:02}.2026 01:00"}
            for n, d in enumerate([2, 13])
        )
    )
    assert [run["core_hours"] for run in books.runs().values()] == [16, 16]


def test_a_file_that_r_saved(books):
    books.apply()
    text = """"","job_id","user","project","nodes","cores","start","end","state","qos","exclusive"
"1",1e+05,"nan","physics",NA,8,2026-01-13 14:00:00,2026-01-13 15:00:00,NA,NA,NA
"2",100001,"ada","physics","n1",8,2026-01-13 14:00:00,NA,"RUNNING",NA,FALSE
"""
    books.ok("import", "jobs", books.file(text))
    runs = {job: (run["user"], run["end"]) for job, run in books.runs().items()}
    assert runs == {"100000": ("nan", "2026-01-13T15:00:00+00:00"), "100001": ("ada", None)}


def test_seconds_from_the_start_of_a_trace_are_not_serial_dates(books):
    books.apply()
    text = "job_id,user,project,cores,start,end\n1,ada,p,8,600,900\n2,ada,p,8,45000,45060\n"
    assert (books.run("import", "jobs", books.file(text)).status, books.runs()) == (1, {})


@pytest.mark.parametrize(
    ("order", "starts"), [((0, 1, 2, 3), ["23:10", "00:40", "01:10", "02:10"]), ((3, 0, 1, 2), None)]
)
def test_jobs_in_order_of_start_across_the_autumn_change(books, order, starts):
    books.apply(site={"timezone": "Europe/Paris"})
    times = ["01:10", "02:40", "02:10", "03:10"]
    rows = "".join(f"{k},ada,p,8,2025-10-26 {times[k]},2025-10-26 05:00\n" for k in order)
    result = books.run("import", "jobs", books.file("job_id,user,project,cores,start,end\n" + rows))
    found = [run["start"][11:16] for _, run in sorted(books.runs().items())]
    assert (found, result.err.count("came twice")) == ((starts, 0) if starts else (["23:10", "02:10"], 2))


def test_a_job_that_is_over_but_has_no_end_lasts_its_elapsed_time_until_its_end_is_known(books):
    books.apply()
    text = "job_id,user,project,cores,state,start,end,elapsed_s\n1,ada,p,8,cancelled,2026-01-13 14:00,{},{}\n"
    assert (
        "expected a time for a job that is CANCELLED"
        in books.run("import", "jobs", books.file(text.format("", ""))).err
    )
    for end, elapsed, core_hours in ("", 1800, 4), ("2026-01-13 14:15", 900, 2), ("", 1800, 2):
        books.ok("import", "jobs", books.file(text.format(end, elapsed)))
        assert books.runs()["1"]["core_hours"] == core_hours


def test_a_last_line_that_may_be_cut_short_overrules_nothing(books):
    books.apply()
    whole = CLEAN.partition("\n2,")[0] + "\n"
    for text, energy_j in (whole[:-5], 12345), (whole, 1234567.5), (whole[:-6], 1234567.5):
        result = books.run("import", "jobs", books.file(text))
        assert (books.energies()["1"], "may be cut short" in result.err) == (joules(energy_j), text != whole)


OWN = 'Id,Login,Account,project,"CPUs, total",Began,Seconds\n7,ada,physics,x,8,2026-01-13 14:00,1800\n'
MAPPED = "job_id=Id,user=login,project=Account,cores=CPUs, total,Began=start,elapsed_s=Seconds"


def test_columns_maps_a_sites_own_headings(books):
    books.apply()
    result = books.run("import", "jobs", books.file(OWN), "--columns", MAPPED)
    run = books.runs()["7"]
    assert (run["user"], run["project"], run["core_hours"], run["end"][11:16]) == ("ada", "physics", 4, "14:30")
    assert "left out: 'project'" in result.err


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("", "It has 'Id', 'Login', 'Account', 'project', 'CPUs, total', 'Began', 'Seconds'"),
        ("job_id=Id,user=Login", "add to --columns: cores=HEADING,start=HEADING,end=HEADING"),
        (MAPPED.replace("login", "name"), "the file has no column 'name'"),
        (MAPPED + ",gpus=Cards", "the file has no column 'Cards'"),
        (MAPPED + ",watts=W", "got 'watts=W'. Our columns are job_id, "),
        (MAPPED + ",user=Id", "an earlier pair names too"),
        ("job_id,user", "expected pairs such as project=Account"),
    ],
)
def test_columns_that_do_not_fit(books, columns, message):
    books.apply()
    result = books.run("import", "jobs", books.file(OWN), "--format", "csv", "--columns", columns)
    assert (result.status, books.runs()) == (1, {})
    assert message in result.err


def test_grants_with_missing_values_a_total_and_a_last_line_that_may_be_cut_short(books):
    books.apply(tariffs=[{"method": "energy"}])
    text = "project,id,unit,from,amount\nbiology,NA,kWh,NA,NaN\nTotal,,,,1000\nphysics,1,kWh,46023,1000\n"
    for content in text, text[:-3]:
        result = books.run("grant", "--file", books.file(content))
        assert ":2: amount: expected a number, got nothing" in result.err
        assert ":3: unit: expected a unit such as kWh" in result.err
        assert [(grant["amount"], grant["since"][:10]) for grant in books.json("grants", "physics")] == [
            (1000, "2026-01-01")
        ]
