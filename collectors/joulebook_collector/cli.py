"""The `joulebook-collector` command."""

from __future__ import annotations

import argparse
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from .collector import Collector
from .doctor import doctor
from .settings import Settings, SetupError


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


def _name(text: str) -> str:
    if not 0 < len(text) <= 128:
        raise argparse.ArgumentTypeError("expected a name of 1 to 128 characters")
    return text


def _add_options(parser: argparse.ArgumentParser, needs_service: bool) -> None:
    add = parser.add_argument
    add("--url", required=needs_service, help="the service's address")
    add("--token-file", required=needs_service, type=Path, metavar="F", help="holds this node's token")
    add("--ca-file", type=Path, metavar="F", help="trust these certificates instead of the public ones")
    add("--allow-plain-http", action="store_true", help="send the token unencrypted beyond loopback")
    add("--node", type=_name, metavar="NAME", help="this node's name in the scheduler (%(default)s)")
    add("--spool", type=Path, metavar="DIR", help="where readings wait for the service (%(default)s)")
    add("--spool-mb", type=_positive, metavar="N", help="the most that the spool holds (%(default)s)")
    add("--run-dir", type=Path, metavar="DIR", help="where the hooks announce jobs (%(default)s)")
    add("--root", type=Path, metavar="DIR", help="the prefix of /sys and /proc (%(default)s)")
    add("--interval", type=_positive, metavar="S", help="seconds between readings (%(default)s)")
    add("--push-interval", type=_positive, metavar="S", help="seconds between pushes (%(default)s)")
    add(
        "--gpu-order",
        choices=("minor", "nvml"),
        help="whether Slurm numbers GPUs as /dev/nvidiaN or as nvidia-smi does (%(default)s)",
    )
    parser.set_defaults(**vars(Settings()))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="joulebook-collector", description="Joulebook's node agent.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_options(commands.add_parser("run", help="meter this node and its jobs until stopped"), True)
    _add_options(commands.add_parser("doctor", help="show what can be read, and how to mend the rest"), False)
    options = vars(parser.parse_args(argv))
    command = options.pop("command")
    settings = Settings(**options)
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    if command == "doctor":
        return doctor(settings)
    try:
        collector = Collector(settings)
    except (OSError, SetupError) as error:
        print(f"joulebook-collector: {error}", file=sys.stderr)
        return 1
    collector.run()
    return 0
