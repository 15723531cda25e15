"""Looking up the built-in ratings of CPUs and GPUs by name. Only an exact model matches."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

FAMILIES = {"epyc": "amd|epyc", "xeon": "intel|xeon|bronze|silver|gold|platinum|max|phi"}


@dataclass(frozen=True)
class Part:
    name: str
    tdp_w: float
    embodied_kg: float | None = None
    doubt: str = ""  # why the match may be wrong
    cores: int | None = None  # of a CPU
    cores_checked: bool = False


@cache
def _ratings() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("ratings.toml").read_text())


def cpu(features: Iterable[str]) -> Part | None:
    """Find the CPU that a node's features name, such as `epyc7763` or `Xeon_Gold_6248R`. They must all agree."""
    found = set()
    for feature in features:
        name = re.sub(r"cpu|sku|[^a-z0-9+]", "", feature.lower())
        for family, words in FAMILIES.items():
            model = re.sub(f"^({words})+", "", name)
            for tdp_w, models in _ratings()["cpu"][family].items():
                if model in models.split():
                    doubt = f"if the feature {feature} is its model number" if model == name else ""
                    checked = _cores("cores", family, model)
                    cores = checked or _cores("unverified_cores", family, model)
                    found.add(Part(f"{family} {model}".upper(), int(tdp_w), None, doubt, cores, bool(checked)))
    return min(found, key=lambda part: part.doubt) if len({part.name for part in found}) == 1 else None


def _cores(table: str, family: str, model: str) -> int | None:
    return next((int(cores) for cores, models in _ratings()[table][family].items() if model in models.split()), None)


def gpu(name: str) -> Part | None:
    """Find the GPU with a name such as `a100` or `nvidia_h100_80gb_hbm3`."""
    words = set(re.split(r"[^a-z0-9]+", name.lower()))
    forms = next((forms for model, forms in _ratings()["gpu"].items() if model in words), None)
    if forms is None:
        return None
    form = max(forms, key=lambda form: (words >= set(form["words"]), len(words & set(form["words"]))))
    doubt = "a figure that we could not check" if form.get("unverified") else ""
    if not words >= set(form["words"]):
        doubt = "it could also be " + ", ".join(f"{f['name']} ({f['tdp_w']} W)" for f in forms if f is not form)
    return Part(form["name"], form["tdp_w"], form.get("embodied_kg"), doubt)
