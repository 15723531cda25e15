"""NVIDIA's MIG slices, as Slurm names them."""

import re


def card_share(gres_type: str) -> float:
    """Return the part of a card that a GPU of this type is: `a100_2g.10gb` is 2/7. An A30 has 4 slices, not 7."""
    if not (profile := re.search(r"(?<![^_])(\d)g\.(\d{1,4})gb", gres_type)):
        return 1.0
    slices, gb = int(profile[1]), int(profile[2])
    return slices / (4 if "a30" in gres_type.lower() or gb == 6 * slices else 7)
