"""`python -m evenhand`: Kedro's entry point for a packaged project, or an `evenhand` command."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evenhand.commands import main as commands
from evenhand.core.utils.resources import PACKAGED_CONF


def main(arguments: Sequence[str] | None = None, **options: Any) -> Any:
    """Run the command that `arguments` starts with, or else pass them to `kedro run`."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments and (arguments[0] == "--version" or not arguments[0].startswith("-")):
        return commands.main(arguments, prog_name="evenhand", **options)

    if not Path("conf/base").is_dir():
        os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(PACKAGED_CONF / "logging.yml"))
        if not any(argument.startswith("--conf-source") for argument in arguments):
            options["default_map"] = {"conf_source": str(PACKAGED_CONF), "env": "base"}

    from kedro.framework.cli.utils import find_run_command
    from kedro.framework.project import configure_project

    configure_project("evenhand")
    # In an interactive session, click must return the result instead of exiting.
    options.setdefault("standalone_mode", not hasattr(sys, "ps1"))
    return find_run_command("evenhand")(arguments, **options)


if __name__ == "__main__":
    main()
