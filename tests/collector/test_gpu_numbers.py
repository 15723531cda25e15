"""From the real prolog to a job's cards. The expected orders are those of `slurmd -G` and of Slurm's source."""

import pynvml
import pytest

from joulebook_collector.hooks import Inbox
from joulebook_collector.sensors.slurm_gres import expand

from .fake_node import write
from .harness import run_hook
from .rig import Rig

SINCE_23_02 = {"SLURM_JOB_START_TIME": "1767225600"}


class Slurm:
    """Announces jobs by the hook, with a configuration that only the hook can name."""

    def __init__(self, node):
        self.node, self.rig = node, Rig(node)
        self.run_dir, self.conf = node.root / "run/joulebook", node.root / "opt/slurm/slurm.conf"

    def configure(self, gres_conf, slurm_conf=""):
        write(self.conf.with_name("gres.conf"), gres_conf), write(self.conf, slurm_conf)

    def start(self, job_id, numbers, **variables):
        run_hook("prolog", self.run_dir, job_id, numbers, SLURM_CONF=str(self.conf), SLURMD_NODENAME="g07", **variables)
        inbox = Inbox(self.run_dir)
        events = inbox.take()
        inbox.release(), inbox.close()
        return self.read(*events)

    def read(self, *events):
        return self.rig.read(10 * len(self.rig.readings), *events)

    def held(self, job_id):
        """The job's share of each card, by the card's place on the bus."""
        (job,) = [job for job in self.rig.readings[-1].jobs if job.id == str(job_id)]
        places = {gpu.uuid: place for place, gpu in enumerate(self.node.gpus)}
        return job.gpus and {places.get(card, card): round(share, 3) for card, share in job.gpus.items()}

    def each_number(self, count, **variables):
        for number in range(count):
            self.start(number, str(number), **variables)
        return [self.held(number) for number in range(count)]


@pytest.fixture
def slurm(node):
    return Slurm(node)


@pytest.fixture
def cards(node):
    """/dev/nvidia0 is the third card on the bus."""
    return [node.add_gpu(minor=minor) for minor in (2, 3, 0, 1)]


TYPED = "Name=gpu Type=v100 File=/dev/nvidia[2-3]\nName=gpu Type=a100 File=/dev/nvidia[0-1]"
CONFIGURATIONS = {
    "files": ("Name=gpu File=/dev/nvidia[0-3]", "", [2, 3, 0, 1]),
    "autodetect": ("AutoDetect=nvml", "NodeName=g[01-16] Gres=gpu:a100:4", [0, 1, 2, 3]),
    "autodetect and files": ("autodetect = NVML\nName=gpu File=/dev/nvidia[0-3]", "", [0, 1, 2, 3]),
    "autodetect of three": ("AutoDetect=nvml", "NodeName=DEFAULT Gres=gpu:3\nNodeName=g07 CPUs=8", [0, 2, 3]),
    "autodetect of those listed": (
        "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1,3]",
        "NodeName=g07 Gres=gpu:2",
        [1, 3],
    ),
    "autodetect elsewhere": ("NodeName=g[1-9] AutoDetect=nvml\n#AutoDetect=nvml", "", [2, 3, 0, 1]),
    "autodetect off here": ("NodeName=g07 AutoDetect=off Name=gpu File=/dev/nvidia[0-3]\nAutoDetect=nvml", "", [2, 3]),
    "a third order": ("Name=gpu File=/dev/nvidia3\nName=gpu \\\n File=/dev/nvidia[0,2] # not 1", "", [1, 2, 0]),
    "slurm.conf's types lead": (TYPED, 'NodeName=g07 Gres="gpu:a100:2,gpu:v100:2"', [2, 3, 0, 1]),
    "gres.conf leads without types": (TYPED, "NodeName=g07 Gres=gpu:4", [0, 1, 2, 3]),
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_numbers_follow_slurm_s_configuration(slurm, cards, name):
    gres_conf, slurm_conf, places = CONFIGURATIONS[name]
    slurm.configure(gres_conf, slurm_conf)
    assert slurm.each_number(len(places)) == [{place: 1} for place in places]


def test_autodetect_leaves_out_a_card_of_another_type_named_in_an_included_file(slurm, node):
    node.add_gpu(name="NVIDIA T400"), node.add_gpu(minor=2), node.add_gpu(minor=1)
    slurm.configure("AutoDetect=nvml", "Include nodes.conf\nInclude slurm.conf.missing")
    write(slurm.conf.with_name("nodes.conf"), "NodeName=login,g[05-08] Gres=gpu:a100:2")
    assert slurm.each_number(3) == [{1: 1}, {2: 1}, None]


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        (SINCE_23_02, [{2: 1}, {0: 0.429}, {0: 0.571}, {1: 0.25}, {1: 0.5}]),
        ({}, [{0: 0.429}, {1: 0.25}, {0: 0.571}, {1: 0.5}, {2: 1}]),
    ],
    ids=["23.02", "22.05"],
)
def test_mig_instances_are_numbered_as_the_release_does(slurm, node, release, expected):
    node.add_gpu(mig=[3, 4]), node.add_gpu(mig=[1, 2], slices=4), node.add_gpu()
    slurm.configure("AutoDetect=nvml")
    assert slurm.each_number(5, **release) == expected


def test_mig_instances_that_gres_conf_lists_are_known_by_their_files(slurm, node):
    node.add_gpu(), node.add_gpu(mig=[3, 4])
    lines = (
        f"Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap[{caps}]" for caps in ("156-157", "147-148")
    )
    slurm.configure("\n".join(lines))
    assert slurm.each_number(2) == [{1: 0.571}, {1: 0.429}]


def test_a_uuid_overrules_its_number_and_teaches_the_order(slurm, cards):
    slurm.start(1, "1")
    assert slurm.held(1) == {3: 1}
    slurm.start(2, "0", CUDA_VISIBLE_DEVICES=cards[0].uuid)
    assert (slurm.held(1), slurm.held(2)) == ({1: 1}, {0: 1})


def test_uuids_serve_while_a_lost_card_leaves_the_numbers_unknown(slurm, node):
    node.add_gpu().update(errors={"*": pynvml.NVML_ERROR_GPU_IS_LOST})
    node.add_gpu(mig=[3, 4])
    slurm.start(1, "2", CUDA_VISIBLE_DEVICES="MIG-1-1")
    slurm.start(2, "", CUDA_VISIBLE_DEVICES="MIG-1-0")
    slurm.start(3, "1", CUDA_VISIBLE_DEVICES="1")
    assert [slurm.held(job) for job in (1, 2, 3)] == [{1: 0.571}, {1: 0.429}, None]


def test_an_amd_die_is_known_by_its_uuid(slurm, node):
    for minor, bus in enumerate(["c1", "c6", "d1", "d6"], 128):
        write(node.add_amd_die(bus, minor, 100, "0x740c").path.parent / "device/unique_id", f"00{bus}")
    slurm.start(1, "0", ROCR_VISIBLE_DEVICES="GPU-00d6")
    assert slurm.held(1) == {"AMD-0000:d1:00.0": 0.5}


@pytest.mark.parametrize("listed", ["", "Name=gpu File=/dev/dri/renderD[128-129]"])
def test_numbers_are_not_guessed_while_a_card_that_slurm_counts_is_missing(slurm, node, listed):
    node.add_amd_die("c6", 129, 100)
    slurm.configure(f"AutoDetect=rsmi\n{listed}", "NodeName=g07 Gres=gpu:2")
    assert slurm.each_number(2) == [None, None]


@pytest.mark.parametrize(
    ("gres_conf", "expected"),
    [("AutoDetect=rsmi", {"AMD-0000:c6:00.0": 1}), ("AutoDetect=nvml", {0: 1}), ("Name=gpu Count=2", None)],
)
def test_with_both_makers_cards_only_those_that_slurm_detects_are_numbered(slurm, node, gres_conf, expected):
    node.add_gpu(), node.add_amd_die("c6", 128, 100)
    slurm.configure(gres_conf)
    assert slurm.each_number(1) == [expected]


def test_without_a_configuration_the_order_is_learned_from_where_a_job_computes(slurm, node, cards):
    pid = node.add_job(1).add_process()
    slurm.start(1, "0"), slurm.start(2, "2")
    cards[0].update(processes=[(pid, 100)])
    assert slurm.read().problems == []
    slurm.read()
    assert (slurm.rig.job("1")["gpus"], slurm.rig.job("2")["gpus"]) == ([cards[0].uuid], [cards[2].uuid])
    assert slurm.rig.job("1")["gpu_s"] == {cards[0].uuid: [None, None, 0, 10]}


def test_one_job_on_the_wrong_card_does_not_outweigh_one_on_the_right_card(slurm, node, cards):
    slurm.configure("AutoDetect=nvml")
    cards[1].update(processes=[(node.add_job(1).add_process(), 100)])
    cards[2].update(processes=[(node.add_job(2).add_process(), 100)])
    slurm.start(1, "1"), slurm.start(2, "0")
    (problem,) = slurm.read().problems
    assert (slurm.held(1), slurm.held(2), problem.what.startswith("job 2 uses")) == ({1: 1}, {0: 1}, True)


@pytest.mark.parametrize(
    ("gres_conf", "slurm_conf", "variables", "share"),
    [
        ("", "", {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25"}, 0.25),
        ("", "NodeName=g07 Gres=gpu:4,shard:32", {"SLURM_SHARDS_ON_NODE": "3"}, 0.375),
        ("Name=shard Count=20 File=/dev/nvidia[0-1]", "", {"SLURM_SHARDS_ON_NODE": "3"}, 0.3),
        ("", "", {"SLURM_SHARDS_ON_NODE": "3"}, 1),
    ],
)
def test_an_mps_share_or_shards_are_a_fraction_of_the_card(slurm, cards, gres_conf, slurm_conf, variables, share):
    slurm.configure(f"Name=gpu File=/dev/nvidia[0-3]\n{gres_conf}", slurm_conf)
    slurm.start(1, "0", **variables)
    slurm.read()
    assert slurm.rig.job("1").get("gpu_shares", {cards[2].uuid: 1}) == {cards[2].uuid: share}


def test_a_damaged_configuration_is_reported_and_the_device_files_serve(slurm, cards):
    slurm.configure('Name=gpu File="/dev/nvidia0')
    (problem,) = slurm.start(1, "0").problems
    assert (problem.what.startswith("cannot read Slurm's configuration"), slurm.held(1)) == (True, {2: 1})


def test_doctor_finds_the_configuration_before_any_job(examine, node, cards):
    write(node.root / "etc/slurm/gres.conf", "AutoDetect=nvml")
    report = examine()[1]
    assert "numbers follow AutoDetect\n" in report
    assert f"Slurm's GPU 0 is {cards[0].uuid}" in report
    assert f"Slurm's GPU 0 is {cards[2].uuid}" in examine(gpu_order="minor")[1]


def test_host_lists():
    assert list(expand("a,r[1-2]n[09-10],b[7,9]")) == ["a", "r1n09", "r1n10", "r2n09", "r2n10", "b7", "b9"]
