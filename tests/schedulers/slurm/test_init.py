"""Drafting a site file from Slurm's nodes. TDPs are the makers' published figures."""

import os
import tomllib
from unittest import mock

import pytest

from tests.databases import briefly_on
from tests.harness import record, shared

pytestmark = briefly_on("sqlite")


def node(name, features="(null)", gres="(null)", partitions="main", **more):
    fields = {"CoresPerSocket": 32, "CPUTot": 128, "AvailableFeatures": features, "Gres": gres, "RealMemory": 515000}
    fields |= {"Sockets": 2, "Partitions": partitions, **more}
    return "\n   ".join([f"NodeName={name}", *(f"{key}={value}" for key, value in fields.items())]) + "\n\n"


def drafted(books, *args):
    """The machines, and each key's line. The draft must load as it stands."""
    path = books.directory / "site.toml"
    books.ok("init", "-o", path, *args)
    books.ok("apply", path)
    text = path.read_text()
    return tomllib.loads(text)["machine"], {line.split(" = ")[0]: line for line in text.splitlines()}


def test_alike_nodes_become_one_machine(books):
    nodes = [node(f"c0{n}", partitions="cpu,all", RealMemory=515000 + n) for n in range(1, 4)]
    nodes.append(node("g1", gres="gpu:a100:4(S:0,1),shard:8", partitions="gpu,all", CPUEfctv=124, Reason="CPUTot=1"))
    args = "--nodes", books.file("".join(nodes)), "--cluster", "vega", "--timezone", "Europe/Paris"
    machines, lines = drafted(books, *args)
    shown = {name: [m.get(key) for key in ("nodes", "partitions", "cores", "gpus")] for name, m in machines.items()}
    assert shown == {"cpu": ["c[01-03]", ["cpu"], 128, None], "gpu": ["g1", ["gpu"], 124, 4]}
    assert lines["zone"].startswith('zone = "FR"  # GUESS')
    books.import_jobs(record(1, 0, 60, nodes="c02", partition="all"))
    assert books.runs()["1"]["machine"] == "cpu"
    assert "File exists" in books.run("init", "-o", books.directory / "site.toml", *args).err


@pytest.mark.parametrize(
    ("features", "tdp_w", "guessed"),
    [
        ("ib,epyc7763", 560, False),
        ("Xeon_Gold_6248", 300, False),
        ("intel-6248R", 410, False),
        ("CPU_SKU:E5-2680v4", 240, True),
        ("gold6248Q,icelake", 320, True),  # no such part: 5 W a core, not its neighbour's figure
        ("epyc7763,epyc7742", 320, True),
    ],
)
def test_a_cpu_is_matched_exactly_or_marked(books, features, tdp_w, guessed):
    machines, lines = drafted(books, "--nodes", books.file(node("n1", features)))
    assert (machines["main"]["cpu_tdp_w"], "GUESS" in lines["cpu_tdp_w"]) == (tdp_w, guessed)


@pytest.mark.parametrize(
    ("gres", "cards", "tdp_w", "comment"),
    [
        ("gpu:nvidia_h100_80gb_hbm3:8", 8, 700, "# H100 SXM"),
        ("gpu:nvidia_a100-pcie-40gb:2", 2, 250, "# A100 PCIe 40 GB"),
        ("gpu:v100:4", 4, 300, "GUESS: V100 SXM2, it could also be V100 PCIe (250 W)"),
        ("gpu:h100_nvl_1g.12gb:8,gpu:h100_nvl_3g.47gb:2", 2, 400, "# H100 NVL"),
        ("gpu:l40:1", 1, 300, "GUESS: we have no figure for l40"),
        ("gpu:2", 2, 300, "GUESS: we have no figure for a GPU with no type"),
    ],
)
def test_a_gpu_is_matched_exactly_or_marked(books, gres, cards, tdp_w, comment):
    machines, lines = drafted(books, "--nodes", books.file(node("n1", gres=gres)))
    assert (machines["main"]["gpus"], machines["main"]["gpu_tdp_w"]) == (cards, tdp_w)
    assert comment in lines["gpu_tdp_w"]


def test_a_real_slurms_nodes_and_then_its_log(books):
    machines, lines = drafted(books, "--nodes", shared("jobs/sandbox-22.05/scontrol-show-node.txt"))
    assert [machines["main"][key] for key in ("nodes", "cores", "gpus", "gpu_tdp_w")] == ["n[1-2]", 8, 4, 350]
    assert "GUESS: the mean of" in lines["gpu_tdp_w"]
    books.ok("import", "jobs", shared("jobs/sandbox-22.05/sacct-P-D.txt"))
    assert books.json("report")["total"]["runs"] == 24


def test_it_asks_a_real_slurm(books, slurm):
    with mock.patch.dict(os.environ, SLURM_CONF=str(slurm / "etc/slurm.conf")):
        machines, _ = drafted(books, "--from-slurm")
    assert [machines["a100-v100"][key] for key in ("cluster", "nodes", "cores", "gpus")] == ["sandbox", "n1", 8, 4]


@pytest.mark.parametrize(
    ("text", "message"), [("hello", "found no NodeName="), (node("n1", CPUTot="x"), "node n1: CPUTot")]
)
def test_other_text_is_refused(books, text, message):
    assert message in books.run("init", "--nodes", books.file(text), "-o", books.directory / "x").err
    assert not (books.directory / "x").exists()


def test_sockets_that_are_really_cores_do_not_multiply_the_rating(books):
    _, lines = drafted(books, "--nodes", books.file(node("n1", "epyc7763", Sockets=128, CoresPerSocket=1)))
    assert lines["cpu_tdp_w"].startswith("cpu_tdp_w = 560  # GUESS")
