"""One module for each format of job log; `slurm_json.py` is `--format slurm-json`.

A module has `recognises(head)`, which is given the first lines, and `read(log)`, which yields chunks with the
columns of `records.SCHEMA`. `OPTIONS`, if it has any, names the fields of `log.Options` that it takes.
"""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import TYPE_CHECKING, Literal

NAMES = tuple(module.name.replace("_", "-") for module in iter_modules(__path__))
if TYPE_CHECKING:
    Name = str
else:
    Name = Literal[NAMES]


def named(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")
