import typer

from joulebook.interfaces.cli.main import commands
from tests.harness import COMMAND


def test_each_command_is_found_without_loading_those_after_it():
    loaded = {name: typer.main.get_command(commands(name)).commands for name in COMMAND.commands}
    assert [name for name, found in loaded.items() if name not in found] == []
    assert "serve" not in loaded["balance"]
