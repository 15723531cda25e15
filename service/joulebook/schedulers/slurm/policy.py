"""What a cluster bills today, and who may use its partitions, as Slurm's commands tell it."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from joulebook.schedulers.slurm import commands, nodes, sacctmgr
from joulebook.schedulers.slurm.notation import POWERS

NO_ACCOUNTING = ("", "(null)", "accounting_storage/none")


class Limit(NamedTuple):
    """One part of a GrpTRESMins. `user` is empty for an account's own limit."""

    account: str
    user: str
    tres: str
    minutes: int


@dataclass(frozen=True)
class Policy:
    """The default is that of a cluster which was not asked."""

    partitions: dict[str, dict[str, str]] = field(default_factory=dict)  # scontrol's fields, by partition
    qos_factors: dict[str, float] = field(default_factory=dict)  # those that are not 1
    parents: dict[str, str] = field(default_factory=dict)  # by account
    limits: list[Limit] = field(default_factory=list)
    limited_qos: list[str] = field(default_factory=list)  # those that have a GrpTRESMins

    @property
    def weights(self) -> dict[str, str]:
        given = {name: fields.get("TRESBillingWeights", "") for name, fields in self.partitions.items()}
        return {name: text for name, text in given.items() if text not in ("", "(null)")}

    def below(self, accounts: list[str]) -> list[str]:
        """Return the accounts, and then all their sub-accounts."""
        found = list(accounts)
        for account in found:
            found += [child for child, parent in self.parents.items() if parent == account and child not in found]
        return found


def read(config: dict[str, str]) -> Policy:
    lines = nodes.scontrol("partition", "--oneliner").splitlines()
    described = [dict(re.findall(r"(?<!\S)(\w+)=(\S*)", line)) for line in lines]
    partitions = {fields["PartitionName"]: fields for fields in described if "PartitionName" in fields}
    if config.get("AccountingStorageType", "") in NO_ACCOUNTING:
        return Policy(partitions)
    qos = sacctmgr.table("qos", columns=["Name", "UsageFactor", "GrpTRESMins"])
    of_cluster = "associations", f"cluster={config['ClusterName']}"
    associations = sacctmgr.table(*of_cluster, columns=["Account", "ParentName", "User", "GrpTRESMins"])
    return Policy(
        partitions,
        qos_factors={name: float(factor) for name, factor, _ in qos if float(factor or 1) != 1},
        parents={account: parent for account, parent, user, _ in associations if parent and not user},
        limits=[
            Limit(commands.name(account) or "", user, tres, _count(number, suffix))
            for account, _, user, limits in associations
            for tres, number, suffix in re.findall(r"([^,=]+)=([0-9.]+)([KMGTP]?)", limits)
        ],
        limited_qos=[name for name, _, limits in qos if limits],
    )


def _count(number: str, suffix: str) -> int:
    return round(float(number) * 1024.0 ** POWERS[suffix])
