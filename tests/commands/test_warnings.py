"""The warnings that the `evenhand` command shows."""

import warnings

import click
from click.testing import CliRunner

from evenhand import EvenhandWarning
from evenhand.commands.main import LazyCommandGroup, main


def test_syntax_warning_of_dependency_is_not_shown(monkeypatch):
    @click.command()
    def emit_warnings():
        warnings.warn("invalid escape sequence", SyntaxWarning, stacklevel=1)
        warnings.warn("few rows", EvenhandWarning, stacklevel=1)

    monkeypatch.setattr(LazyCommandGroup, "get_command", lambda *_: emit_warnings)
    assert CliRunner().invoke(main, ["run"]).stderr == "Warning: few rows\n"
