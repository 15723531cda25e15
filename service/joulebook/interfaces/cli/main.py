"""The command's entry point."""

import gc
import sys
from importlib import import_module

import typer

from joulebook.support.errors import JoulebookError

# Each has an `app` of commands. Those that users type come first, as no more are loaded than it takes to find one.
MODULES = [
    *("balances", "reading", "quote", "notices", "people", "allocations", "billing", "whatif", "simulate"),
    *("sites", "importing", "grid", "writing", "sync", "backup", "serve"),
]


def commands(wanted: str = "") -> typer.Typer:
    app = typer.Typer(
        help="Energy- and carbon-aware accounting for HPC centres. "
        "Commands act on JOULEBOOK_DB, or on the service at JOULEBOOK_URL with JOULEBOOK_TOKEN.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in MODULES:
        app.add_typer(part := import_module(f"joulebook.interfaces.cli.{name}").app)
        if not part.info.name and any(wanted == (c.name or c.callback.__name__) for c in part.registered_commands):
            break
    return app


def main() -> None:
    gc.set_threshold(100_000)  # bulk work makes rows by the million, and no cycles
    try:
        commands(*sys.argv[1:2])(prog_name="joulebook")
    except (JoulebookError, OSError, UnicodeError) as error:
        from joulebook.interfaces.cli.logs import without_secrets

        typer.echo(f"joulebook: {without_secrets(str(error))}", err=True)
        sys.exit(1)
