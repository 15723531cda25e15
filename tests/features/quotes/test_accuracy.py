"""The live predictor, replayed over two logs of measured jobs. docs/quotes.md says what each job sees."""

from benchmarks.predictions import emmy, job_log, replay, score
from tests.harness import shared


def scored(log):
    return score(replay(log, range(len(log.runs))))


def test_emmy():
    log = emmy(shared("paper/emmy-raw.csv.gz"))["earlier"]
    error, held = scored(log)
    assert len(log.runs) == 48_424
    assert error <= 0.18
    assert 0.75 <= held <= 0.85


def test_job_log():
    logs = job_log(shared("paper/job_log.csv"), shared("paper/endpoints.json"))
    error, held = scored(logs["earlier"])
    assert error <= 0.125
    assert 0.75 <= held <= 0.85
    assert scored(logs["ended"])[0] < 0.194  # the paper's prototype, which ran live


def test_a_job_sees_neither_itself_nor_later_ones():
    for log in job_log(shared("paper/job_log.csv"), shared("paper/endpoints.json")).values():
        before = replay(log, range(100, 101))
        log.runs.load[100:] *= 2
        assert (2 * replay(log, range(100, 101)) == before).all()
        log.runs.load[100:] /= 2
