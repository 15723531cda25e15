"""Running Slurm's commands, and reading their tables so that no text in a field can forge a row."""

import os
import re
import secrets
import subprocess

from joulebook.support.errors import JoulebookError
from joulebook.support.fields import MAX_NAME

TIMEOUT_S = 600
# Any of these in the caller's environment would hide jobs, or show another cluster's.
FILTERS = ("SQUEUE_", "SACCT_", "SLURM_CLUSTERS")
FORMATS = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\ufffd|"]')


def run(*command: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(FILTERS)} | FORMATS
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
    except FileNotFoundError:
        raise JoulebookError(f"{command[0]} is not on the PATH; run this where Slurm's commands work") from None
    except subprocess.TimeoutExpired:
        raise JoulebookError(f"{command[0]} gave no answer in {TIMEOUT_S} s") from None
    said = done.stderr.decode(errors="replace").strip()
    # sacct can lose slurmdbd, say so, and still exit with 0.
    if done.returncode or re.search(r"error:.*(?:slurmdbd|database|persist)", said, re.IGNORECASE):
        reason = said.splitlines()[-1] if said else f"exit status {done.returncode}"
        raise JoulebookError(f"{command[0]} failed: {reason}")
    return done.stdout.decode(errors="replace")


def new_delimiter() -> str:
    """Make a delimiter that no field can contain. Slurm quotes nothing, and even an account can be free text."""
    return f"x{secrets.token_hex(6)}"


def rows(output: str, delimiter: str, width: int, as_they_are: bool = False) -> list[list[str]]:
    """Split a table in which the delimiter ends every field.

    Bars, quotes and control characters become `?`, unless the fields are wanted `as_they_are`.
    """
    *cells, rest = output.split(delimiter)
    starts = cells[::width]
    if rest.strip() or len(cells) % width or not all(cell.startswith("\n") for cell in starts[1:]):
        raise JoulebookError(f"expected rows of {width} fields from Slurm, got {output[:200]!r}")
    cells[::width] = [cell.removeprefix("\n") for cell in starts]
    if not as_they_are and UNSAFE.search("".join(cells)):
        cells = [UNSAFE.sub("?", cell) for cell in cells]
    return [cells[at : at + width] for at in range(0, len(cells), width)]


def config() -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(\S*)", run("scontrol", "show", "config"), re.MULTILINE))


def name(text: str) -> str | None:
    """Cut a name to the length that the service takes, so that one odd name cannot get a whole list refused."""
    return None if text in ("", "(null)") else text[:MAX_NAME]
