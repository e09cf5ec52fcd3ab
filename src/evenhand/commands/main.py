"""The `evenhand` command.

`--help` imports every command's module, so those modules import `core` inside their functions.
"""

import warnings
from importlib import import_module
from typing import Any

import click

from evenhand import __version__
from evenhand.commands.messages import translate_parameter_names
from evenhand.core.exceptions import EvenhandWarning, InputError, ParameterError
from evenhand.core.utils.garbage_collection import raise_gc_threshold
from evenhand.core.utils.paths import format_os_error
from evenhand.core.utils.streams import replace_unencodable_output

COMMAND_MODULES = {
    "run": "run",
    "predict": "scoring",
    "encode": "scoring",
    "reconstruct": "scoring",
    "export": "scoring",
    "audit": "audit",
    "compare": "compare",
}


class CliInputError(click.ClickException):
    """Invalid input, which Click prints without a traceback."""

    exit_code = 2


class LazyCommandGroup(click.Group):
    """A group that imports each command on demand, and formats its errors and warnings."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        return getattr(import_module(f"evenhand.commands.{COMMAND_MODULES[cmd_name]}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        def format_message(message: object) -> str:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            return translate_parameter_names(str(message), command)

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"Warning: {format_message(message)}", err=True)

        replace_unencodable_output()
        with warnings.catch_warnings(), raise_gc_threshold():
            warnings.simplefilter("default", EvenhandWarning)
            warnings.simplefilter("ignore", SyntaxWarning)  # From compiling a dependency's source.
            warnings.showwarning = show_warning
            try:
                return super().invoke(ctx)
            except ParameterError as error:
                # The value may come from --config, so the message keeps the parameter's name.
                raise CliInputError(str(error)) from None
            except InputError as error:
                raise CliInputError(format_message(error)) from None
            except BrokenPipeError:
                raise  # Click exits without a message, as after `| head`.
            except OSError as error:
                # An uncaught exception exits with 1, which --check reserves for a missed target.
                raise CliInputError(format_os_error(error)) from None


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="evenhand")
def main() -> None:
    """Train, apply and audit models with fair decisions and equal explanations across groups.

    Exit status: 0 finished; 1 with --check, if a target is missed or undefined; 2 invalid input.
    """
