"""The real scripts, against the collector's side of the run directory."""

import os
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from joulebook_collector.hooks import Event, Inbox
from joulebook_collector.settings import SetupError

from .harness import run_hook, wait_for


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run dir"


@pytest.fixture
def inbox(run_dir):
    inbox = Inbox(run_dir)
    yield inbox
    inbox.close()


@pytest.mark.parametrize(("hook", "kind"), [("prolog", "start"), ("epilog", "end")])
def test_a_hook_wakes_the_collector_and_waits_for_its_reading(run_dir, inbox, hook, kind):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_hook, hook, run_dir, 42, "2,3", SLURM_JOB_RESTART_COUNT="1")
        assert select.select([inbox], [], [], 10)[0]
        assert inbox.take() == [Event(kind, "42", 1, ["2", "3"], on_time=True)]
        with pytest.raises(AssertionError):
            wait_for(running.done, timeout_s=0.1)
        inbox.release()
        assert running.result() < 2.5
    assert inbox.take() == []


def test_hooks_give_up_on_a_collector_that_hangs(run_dir, inbox):
    with ThreadPoolExecutor() as pool:
        took_s = list(pool.map(run_hook, ["prolog", "epilog"], [run_dir] * 2, [1, 2]))
    assert all(3 <= seconds < 6 for seconds in took_s)
    assert sorted(inbox.take()) == [Event("end", "2", 0, [], False), Event("start", "1", 0, [], False)]


@pytest.mark.parametrize("ran_before", [False, True])
def test_without_a_collector_hooks_return_at_once_and_their_word_is_kept(run_dir, ran_before):
    if ran_before:
        Inbox(run_dir).close()
    assert run_hook("prolog", run_dir, 7, "1") < 2.5
    assert run_hook("prolog", run_dir, 8, CUDA_VISIBLE_DEVICES="0") < 2.5
    inbox = Inbox(run_dir)
    assert sorted(inbox.take()) == [Event("start", "7", 0, ["1"], False), Event("start", "8", 0, None, False)]
    assert run_dir.stat().st_mode & 0o777 == 0o700
    inbox.close()


def test_an_amd_gpu_that_slurm_does_not_name_is_unknown_and_not_none(run_dir):
    run_hook("prolog", run_dir, 8, ROCR_VISIBLE_DEVICES="0")
    inbox = Inbox(run_dir)
    assert inbox.take() == [Event("start", "8", 0, None, False)]
    inbox.close()


@pytest.mark.parametrize("hook", ["prolog", "epilog"])
def test_a_hook_succeeds_silently_whatever_is_wrong(tmp_path, hook):
    (tmp_path / "file").touch()
    run_hook(hook, tmp_path / "file/run", 7)
    for job_id in ("", "../7", "7 8", "$(touch x)"):
        run_hook(hook, tmp_path / "run", job_id)
    assert os.listdir(tmp_path) == ["file"]


def test_the_hook_announces_nothing_in_another_of_slurm_s_contexts(run_dir):
    run_hook("task", run_dir, 7)
    assert not run_dir.exists()


def test_a_run_directory_that_others_can_write_is_refused(run_dir):
    run_dir.mkdir()
    run_dir.chmod(0o1777)
    with pytest.raises(SetupError, match="other users could announce"):
        Inbox(run_dir)


def test_only_root_and_the_collector_s_user_are_believed(run_dir, inbox, monkeypatch):
    event = run_dir / "start.7.1"
    event.write_text("0 1")
    event.chmod(0o644)
    if os.geteuid() == 0:
        os.chown(event, 12345, 12345)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: event.stat().st_uid + 1)
    assert inbox.take() == []


def test_links_pipes_and_rubbish_are_cleared_away(run_dir, inbox, tmp_path):
    (tmp_path / "elsewhere").write_text("0 1")
    (run_dir / "start.1.1").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(run_dir / "start.2.1", 0o600)
    (run_dir / "start.3.1").write_bytes(b"\xff\xfe")
    assert inbox.take() == []
    inbox.release()
    assert sorted(os.listdir(run_dir)) == ["lock", "wake"]
