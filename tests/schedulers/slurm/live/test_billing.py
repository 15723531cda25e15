"""Today's bill on the real Slurm: drafted by `init`, quoted, charged, and compared with sreport and sshare."""

import re
import secrets
import time
import tomllib
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.schedulers.slurm.live.cluster import DEFAULT_TRES
from tests.schedulers.slurm.live.test_loop import soon

# They are large, so that sshare's whole seconds hide nothing. Slurm can weigh GPUs only if it logs them.
WEIGHTS = "CPU=100.25,Mem=25.5G" + ",GRES/gpu=200,GRES/gpu:a100=1000" * (not DEFAULT_TRES)


@pytest.fixture
def policy(cluster):
    """Two accounts, a QOS at half price and a partition with weights. Their names are new, so no old job counts."""
    names = SimpleNamespace(**{what: f"{what}{secrets.token_hex(3)}" for what in ("lab", "guest", "flex", "paid")})
    with ExitStack() as undo:
        cluster.admin("sacctmgr", "-i", "add", "qos", names.flex, "UsageFactor=0.5")
        undo.callback(cluster.admin, "sacctmgr", "-i", "delete", "qos", names.flex)
        accounts = f"{names.lab},{names.guest}"
        limits = f"qos=normal,{names.flex}", "GrpTRESMins=billing=6000030,cpu=900000"
        cluster.admin("sacctmgr", "-i", "add", "account", accounts, *limits)
        undo.callback(cluster.admin, "sacctmgr", "-i", "delete", "account", accounts)
        cluster.admin("sacctmgr", "-i", "add", "user", "sbx1", f"account={accounts}")
        partition = f"PartitionName={names.paid}"
        settings = "Nodes=n1", "Hidden=YES", f"AllowAccounts={accounts}", f"TRESBillingWeights={WEIGHTS}"
        soon(lambda: cluster.admin("sshare", "-anP", "-A", accounts, "-o", "User").count("sbx1") == 2)
        cluster.admin("scontrol", "create", partition, *settings)
        undo.callback(cluster.admin, "scontrol", "delete", partition)
        undo.callback(soon, lambda: not cluster.admin("squeue", "--all", "-h", "-A", accounts))
        undo.callback(cluster.admin, "scancel", "--quiet", f"--partition={names.paid}")
        yield names


def test_a_drafted_policy_gives_slurms_own_totals(books, cluster, policy, tmp_path):
    started = time.time()
    asks = [
        (policy.lab, "-c2 --mem=7G"),
        (policy.lab, f"-c1 --gres=gpu:a100:1 --qos={policy.flex}"),
        (policy.guest, f"-c3 --mem-per-cpu=300M --gres=gpu:v100:2 --qos={policy.flex}"),
    ]
    asks = [["-A", account, "-p", policy.paid, "-t60", *options.split()] for account, options in asks]

    site = tmp_path / "site.toml"
    assert f"cpu=900000 of {policy.lab}" in books.ok("init", "--from-slurm", "--timezone", "UTC", "-o", site)
    drafted = tomllib.loads(site.read_text())
    assert sorted(drafted["partition"]["sandbox"][policy.paid]["accounts"]) == [policy.guest, policy.lab]
    books.ok("apply", site)
    books.ok("import", "grants", tmp_path / "site-grants.csv")
    granted = {grant["project"]: (grant["amount"], grant["unit"]) for grant in books.call("grants")["items"]}
    assert granted[policy.lab] == (100_000.5, "billing-h")

    books.ok("sync", "slurm", "--once", "--state-dir", tmp_path)
    jobs = [cluster.sbatch("sbx1", *options, script="sleep 2") for options in asks]
    # A record may show its last state before it has its times.
    logged = "sacct", "-nXP", "-j", ",".join(jobs), "-o", "Eligible,Start,End,State"
    soon(lambda: len(re.findall(r"(?:[\d:T-]{19}\|){3}COMPLETED", cluster.admin(*logged))) == len(jobs))
    books.ok("sync", "slurm", "--once", "--state-dir", tmp_path)
    runs = books.runs()
    for job, options, factor in zip(jobs, asks, [1, 0.5, 0.5], strict=True):
        (quote,) = (
            option for option in books.json("quote", *options)["options"] if option["machine"] == runs[job]["machine"]
        )
        tres = cluster.admin("sacct", "-nXP", "-j", job, "-o", "AllocTRES").strip().split(",")
        assert quote["ceiling"] == factor * int(dict(item.split("=") for item in tres)["billing"])

    def our_seconds():
        rows = books.json("report")["rows"]
        return {r["project"]: r["charges"]["billing-h"] * 3600 for r in rows if r["project"] in vars(policy).values()}

    def by_account(*command):
        rows = (line.strip().split("|") for line in cluster.admin(*command).splitlines())
        return {account: int(used) for account, user, used in rows if not user and account in vars(policy).values()}

    # sshare does not round each job's billing down, which here is under 1% of it.
    assert our_seconds() == pytest.approx(by_account("sshare", "-anP", "-o", "Account,User,RawUsage"), rel=0.01)

    site.write_text("".join(line for line in site.read_text().splitlines(True) if not line.startswith("qos_factors")))
    books.ok("apply", site, "--from", _time(started)[:10])
    first, last = _time(started // 3600 * 3600), _time(time.time() // 3600 * 3600 + 3600)
    cluster.admin("sacctmgr", "-i", "rollup", first, last)
    report = "sreport", "-nP", "-t", "seconds", "-T", "billing", "cluster", "AccountUtilizationByUser"
    theirs = by_account(*report, f"start={first}", f"end={last}", "format=Account,Login,Used")
    assert len(theirs) == 2
    assert our_seconds() == pytest.approx(theirs, abs=0.01)


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
