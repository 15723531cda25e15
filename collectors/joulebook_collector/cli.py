"""The `joulebook-collector` command."""

from __future__ import annotations

import argparse
import logging
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .collector import Collector
from .doctor import doctor
from .settings import NODE_METERS, FileMeter, Settings, SetupError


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


def _node_meters(text: str) -> list[str]:
    names = [] if text == "none" else list(dict.fromkeys(text.split(",")))
    if not set(names) <= set(NODE_METERS):
        raise argparse.ArgumentTypeError(f"expected none, or some of {','.join(NODE_METERS)}")
    return names


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected numbers such as 0,0,1,1, not {text!r}")
    return [int(number) for number in text.split(",")]


def _file_meter(text: str) -> FileMeter:
    match = re.fullmatch(r"([\w.-]{1,64}):([^:]+)([WJ]):(/.+)", text)
    if not match:
        raise argparse.ArgumentTypeError(
            "expected NAME:SCALE:PATH, such as dpu0:0.1W:/run/dpu0 or nic0:1e-6J:/run/nic0"
        )
    return FileMeter(match[1], _positive(match[2]), match[3], match[4])


def _redfish_url(text: str) -> str:
    if not re.fullmatch(r"https://[^/@?#\\\s]+/redfish/v1/[^?\s]+", text):
        raise argparse.ArgumentTypeError("expected https://BMC/redfish/v1/Chassis/ID, with no password in it")
    return text


def _conflict(settings: Settings) -> str | None:
    login = (settings.redfish_url, settings.redfish_user, settings.redfish_password_file)
    if any(login) and not all(login):
        return "--redfish-url, --redfish-user and --redfish-password-file go together"
    if settings.redfish_url and "redfish" not in settings.node_meters:
        return "--redfish-url is given, but --node-meters leaves redfish out"
    meters = settings.file_meters
    if min(len({m.name for m in meters}), len({os.path.realpath(m.path) for m in meters})) < len(meters):
        return "--file-meter: expected each name and each file once"
    return None


def _add_meter_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("meters").add_argument
    add(
        "--gpu-order",
        choices=("auto", "minor", "nvml"),
        help="how Slurm numbers GPUs: auto finds out, minor is by device file, nvml is by PCI bus (%(default)s)",
    )
    add("--cray-accels", type=_numbers, metavar="N,N", help="Cray's accelN counter for each of Slurm's GPUs")
    add(
        "--node-meters",
        type=_node_meters,
        metavar="LIST",
        help=f"sources of the node's total, the best first, or none ({','.join(NODE_METERS)})",
    )
    add("--redfish-url", type=_redfish_url, metavar="URL", help="this node's chassis on its BMC")
    add("--redfish-user", metavar="NAME", help="a read-only account on the BMC")
    add("--redfish-password-file", type=Path, metavar="F", help="a file with that account's password")
    add("--redfish-ca-file", type=Path, metavar="F", help="trust these certificates for the BMC")
    add(
        "--file-meter",
        type=_file_meter,
        action="append",
        dest="file_meters",
        metavar="NAME:SCALE:PATH",
        help="read a DPU's or NIC's meter from a file; SCALE is its unit, such as 0.1W or 1e-6J; may be repeated",
    )


def _add_options(parser: argparse.ArgumentParser, needs_service: bool) -> None:
    add = parser.add_argument
    add("--url", required=needs_service, help="the service's address")
    add(
        "--token-file",
        required=needs_service,
        type=Path,
        metavar="F",
        help="a file with this node's token, or with a token to enrol with",
    )
    add("--ca-file", type=Path, metavar="F", help="trust these certificates instead of the public ones")
    add("--allow-plain-http", action="store_true", help="send the token unencrypted beyond loopback")
    add("--node", type=_name, metavar="NAME", help="this node's name in the scheduler (%(default)s)")
    add("--spool", type=Path, metavar="DIR", help="where readings wait for the service (%(default)s)")
    add("--spool-mb", type=_positive, metavar="N", help="the spool's limit in MiB (%(default)s)")
    add("--run-dir", type=Path, metavar="DIR", help="where the hooks announce jobs (%(default)s)")
    add("--root", type=Path, metavar="DIR", help="the prefix of /sys, /proc and /dev (%(default)s)")
    add("--interval", type=_positive, metavar="S", help="seconds between readings (%(default)s)")
    add("--push-interval", type=_positive, metavar="S", help="seconds between pushes (%(default)s)")
    add("--flush", type=_positive, metavar="S", help="seconds to keep pushing when stopped (60 if enrolled)")
    _add_meter_options(parser)
    parser.set_defaults(**vars(Settings()))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="joulebook-collector", description="Joulebook's node agent.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_options(commands.add_parser("run", help="meter this node and its jobs until stopped"), True)
    _add_options(commands.add_parser("doctor", help="show what can be read, and how to mend the rest"), False)
    options = vars(parser.parse_args(argv))
    command = options.pop("command")
    settings = Settings(**options)
    if conflict := _conflict(settings):
        parser.error(conflict)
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
