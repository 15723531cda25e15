"""NVML's faults, which only the stand-in can act out. `test_card.py` also runs on a real card."""

import shutil
import time

import pynvml
import pytest

from joulebook_collector.hooks import Event
from joulebook_collector.sampler import Sampler
from joulebook_collector.sensors.nvml import Nvml

from .fake_node import write
from .fake_service import metered_j
from .harness import wait_for
from .rig import Rig

LOST = {"*": pynvml.NVML_ERROR_GPU_IS_LOST}


def start(job_id, *gpus):
    return Event("start", job_id, 0, list(gpus))


def play(node, gpu, script):
    """Read a card at each (second, counter in J, power in W)."""
    rig = Rig(node)
    for second, counter_j, power_w in script:
        gpu.update(energy_mj=counter_j * 1000, power_w=power_w)
        rig.read(second)
    return rig


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param([(0, 50, 999), (10, 3150, 999)], [[0, 3100]], id="the counter beats the power"),
        pytest.param([(0, 50, 200), (10, 50, 200)], [[0, 2000]], id="stuck"),
        pytest.param([(0, 50, 200), (10, 50, 200), (20, 4050, 200)], [[0, 2000, 4000]], id="catches up"),
        pytest.param([(0, 50, 200), (10, 50, 200), (20, 2050, 200)], [[0, 2000, 4000]], id="just resumes"),
        pytest.param([(0, 50, 200), (0.05, 50, 200), (10, 2050, 200)], [[0, 0, 2000]], id="between two ticks"),
        pytest.param([(0, 50, 200), (0.5, 50, 200), (1, 50, 200)], [[0, 0, 200]], id="stuck, read often"),
        pytest.param([(0, 900, 9), (10, 990, 9), (20, 5, 9), (30, 95, 9)], [[0, 90], [None, 0, 90]], id="reset"),
        pytest.param([(0, 50, 200), (10, 50 + 10**15, 200)], [[0, 10**15]], id="a leap is passed on"),
    ],
)
def test_energy_counter(node, script, expected):
    assert play(node, node.add_gpu(), script).energy() == expected


def test_a_card_without_a_counter_integrates_its_power(node):
    rig = play(node, node.add_gpu(counter=False), [(0, 0, 100), (10, 0, 200), (12, 0, 200)])
    assert rig.energy() == [[0, 1500, 1900]]
    assert rig.batches[0]["meters"][0]["source"] == "nvml-power"


def test_only_cards_without_a_working_counter_are_polled(node):
    sound, stuck, bare = node.add_gpu(), node.add_gpu(), node.add_gpu(counter=False)
    rig = Rig(node)
    assert len(rig.read(0).polls) == 1
    sound.add(50)
    polls = rig.read(10).polls
    for tenth in range(101, 140):  # 300 W at the 30 polls from 10.5 s to 13.4 s
        for gpu in (sound, stuck, bare):
            gpu.update(power_w=300 if 105 <= tenth < 135 else 0)
        for poll in polls:
            poll(tenth / 10)
    sound.add(900)
    assert len(rig.read(14).polls) == 2
    sound.add(50), stuck.add(950)  # it comes back with the 900 J that are already counted
    assert len(rig.read(24).polls) == 1
    assert [rig.energy(n) for n in range(3)] == [[[0, 50, 950, 1000]], [[0, 0, 900, 950]], [[0, 0, 900, 900]]]


def test_power_is_not_integrated_over_a_long_silence(node):
    rig = play(node, node.add_gpu(counter=False), [(0, 0, 100), (10, 0, 100), (610, 0, 100), (620, 0, 100)])
    assert rig.energy() == [[0, 1000], [None, 0, 1000]]


def test_a_stuck_counter_without_power_is_missing_and_not_free(node):
    gpu = node.add_gpu()
    gpu.update(errors={"nvmlDeviceGetPowerUsage": pynvml.NVML_ERROR_NOT_SUPPORTED})
    assert play(node, gpu, [(0, 50, 0), (10, 50, 0), (20, 950, 0)]).energy() == [[0, None, 900]]


def test_a_lost_card_is_null_and_spares_the_others(node):
    bad, good = node.add_gpu(), node.add_gpu()
    rig = Rig(node)
    for second, errors in [(0, {}), (10, LOST), (20, {})]:
        bad.update(errors=errors)
        problems = rig.read(second).problems
        assert [bad.uuid in problem.what for problem in problems] == [True] * len(errors)
        bad.add(100), good.add(300)
    assert (rig.energy(0), rig.energy(1)) == ([[0, None, 200]], [[0, 300, 600]])


def test_a_missing_card_never_shifts_the_numbers_of_the_others(node):
    cards = [node.add_gpu() for _ in range(3)]
    cards[0].update(errors=LOST)
    rig = Rig(node)
    rig.read(0, start("7", "1"))
    rig.read(10)
    assert "gpus" not in rig.job("7")
    cards[0].update(errors={})
    rig.read(60)
    assert rig.job("7")["gpus"] == [cards[1].uuid]


def test_nvml_is_opened_again_after_the_driver_went_away(node):
    gpu = node.add_gpu()
    rig = Rig(node)
    for second, errors in [(0, {}), (10, {}), (60, LOST), (120, {}), (130, {})]:
        gpu.update(errors=errors)
        rig.read(second)
        gpu.add(100)
    assert rig.energy() == [[0, 100, None], [None, 0, 100]]


def test_a_card_that_is_gone_after_a_reload_does_not_pass_its_number_on(node):
    first, second = node.add_gpu(), node.add_gpu()
    rig = Rig(node)
    rig.read(0)
    first.update(errors=LOST), second.update(errors=LOST)
    rig.read(60)
    first.update(errors={}, uuid=second.uuid)
    (node.root / "nvml/1.json").unlink()
    (problem,) = rig.read(120, start("7", "0")).problems
    assert (problem.what.startswith("a card has gone"), "gpus" in rig.job("7")) == (True, False)


def test_a_driver_that_does_not_start_is_reported_and_tried_again(node):
    gpu = node.add_gpu()
    write(node.root / "nvml/init_error", pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    rig = Rig(node)
    (problem,) = rig.read(0).problems
    assert "version mismatch" in problem.what
    (node.root / "nvml/init_error").unlink()
    assert [meter.id for meter in rig.read(60).meters] == [gpu.uuid]


def test_a_missing_library_is_a_problem_only_beside_a_driver(node):
    assert Rig(node).read(0).problems == []
    (node.root / "proc/driver/nvidia").mkdir(parents=True)
    assert "Library Not Found" in Rig(node).read(0).problems[0].what


@pytest.mark.parametrize(("order", "expected_j"), [("minor", 18_000), ("nvml", 3_000)])
def test_dev_nvidia0_may_be_nvml_index_6(node, order, expected_j):
    cards = [node.add_gpu(minor=minor) for minor in (2, 3, 4, 5, 6, 7, 0, 1)]
    rig = Rig(node, gpu_order=order)
    rig.read(0, start("7", "0"))
    cards[6].add(300 * 60), cards[0].add(50 * 60)
    rig.read(60)
    (held,) = rig.job("7")["gpus"]
    assert metered_j(rig.batches, held) == expected_j


@pytest.mark.parametrize("ids", [("1", "2"), ("MIG-1-0", "MIG-1-1")], ids=["numbers", "UUIDs"])
def test_mig_slices_are_shares_of_their_card(node, ids):
    node.add_gpu()
    card, last = node.add_gpu(mig=[1, 4, 2]), node.add_gpu()
    node.add_job(1), node.add_job(2)
    rig = Rig(node)
    rig.read(0, start("1", ids[0]), start("2", ids[1]), start("3", "4"))
    card.add(2100)
    rig.read(10)
    assert rig.job("1")["gpus"] == rig.job("2")["gpus"] == [card.uuid]
    assert rig.job("1")["gpu_shares"] == {card.uuid: pytest.approx(1 / 7)}
    assert rig.job("2")["gpu_shares"] == {card.uuid: pytest.approx(4 / 7)}
    assert "gpu_s" not in rig.job("1")
    assert rig.job("3")["gpus"] == [last.uuid]
    assert metered_j(rig.batches, card.uuid) == 2100


def test_all_slices_of_a_card_are_the_whole_card(node):
    seven, four = node.add_gpu(mig=[1] * 7), node.add_gpu(mig=[1, 1, 2], slices=4)
    rig = Rig(node)
    rig.read(0, start("1", *"0123456", "7", "9"))
    rig.read(10)
    assert rig.job("1")["gpus"] == [seven.uuid, four.uuid]
    assert rig.job("1")["gpu_shares"] == {four.uuid: 0.75}


@pytest.mark.parametrize("layout", ["v2", "v1", "sluid"])
def test_a_shared_card_s_busy_time_goes_to_the_job_of_each_process(node, layout):
    gpu = node.add_gpu()
    one, ten = node.add_job(1, layout=layout), node.add_job(10, layout=layout)
    impostor = node.add_process(f"0::/user.slice/user-5.slice/user@5.service/{one.cgroup}")
    twice = ten.add_process()
    busy = [
        (one.add_process(), 20),
        (one.add_process(), 10),
        (twice, 40),
        (twice, 60),
        (impostor, 15),
        (0, 900),
    ]
    rig = Rig(node)
    rig.read(0, start("1", "0"), start("10", "0"))
    gpu.update(processes=busy)
    rig.read(10)
    gpu.update(processes=[])
    rig.read(20)
    assert rig.job("1")["gpu_s"] == {gpu.uuid: [0, 3, 3]}
    assert rig.job("10")["gpu_s"] == {gpu.uuid: [0, 5, 5]}


def test_a_process_that_ended_counts_if_it_was_seen_and_otherwise_leaves_a_gap(node):
    gpu, job = node.add_gpu(), node.add_job(1)
    pid = job.add_process()
    gpu.update(processes=[(pid, 50)])
    rig = Rig(node)
    rig.read(0, start("1", "0"))
    shutil.rmtree(node.root / f"proc/{pid}")
    rig.read(10)
    gpu.update(processes=[(99999, 50)])
    rig.read(20)
    assert rig.job("1")["gpu_s"] == {gpu.uuid: [0, 5, None]}


def test_a_job_on_a_card_that_it_does_not_hold_is_reported(node):
    held, other = node.add_gpu(), node.add_gpu()
    other.update(processes=[(node.add_job(1).add_process(), 90)])
    rig = Rig(node)
    rig.read(0, start("1", "0"))
    (problem,) = rig.read(10).problems
    assert problem.what == f"job 1 uses {other.uuid} without holding it"
    assert rig.job("1")["gpus"] == [held.uuid]


def test_a_sample_that_stays_in_the_driver_s_buffer_counts_once(node):
    gpu, job = node.add_gpu(), node.add_job(1)
    rig = Rig(node)
    rig.read(0, start("1", "0"))
    gpu.update(processes=[(job.add_process(), 50, time.time_ns() // 1000)])
    rig.read(10), rig.read(20)
    assert rig.job("1")["gpu_s"] == {gpu.uuid: [0, 5, 5]}


def test_busy_time_goes_on_after_the_clock_steps_back(node):
    gpu, pid = node.add_gpu(), node.add_job(1).add_process()
    gpu.update(processes=[(pid, 50, time.time_ns() // 1000 + 3600 * 10**6)])
    rig = Rig(node)
    rig.read(0, start("1", "0"))
    gpu.update(processes=[(pid, 50)])
    rig.read(10)
    assert rig.job("1")["gpu_s"] == {gpu.uuid: [0, 5]}


def test_cards_in_every_state_of_mig_are_numbered(node):
    lacks_it, off, pending = node.add_gpu(slices=0), node.add_gpu(), node.add_gpu()
    pending.update(mig_pending=1)
    node.add_gpu(mig=[])
    with_a_hole = node.add_gpu(mig=[0, 3])
    rig = Rig(node)
    rig.read(0, start("1", *"0123")), rig.read(10)
    assert rig.job("1")["gpus"] == [lacks_it.uuid, off.uuid, pending.uuid, with_a_hole.uuid]
    assert rig.job("1")["gpu_shares"] == {with_a_hole.uuid: pytest.approx(3 / 7)}


def test_a_card_that_hangs_from_the_start_spares_the_others(node, settings):
    stuck, good = node.add_gpu(), node.add_gpu()
    stuck.update(hang=True)
    sampler = Sampler([Nvml(settings)], deadline_s=0.5)
    try:
        assert wait_for(lambda: [meter.id for meter in sampler.sample(0).meters]) == [good.uuid]
        stuck.update(hang=False)
        assert wait_for(lambda: len(sampler.sample(0).meters) == 2)
    finally:
        sampler.close()
