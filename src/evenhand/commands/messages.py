"""Translate the parameter names in the messages of `core` to command-line options."""

import re

import click

# `data.cut`, in backticks or not, and any `=value` after it. It is not part of a path or of a
# longer name, and is not explicitly a key "in --config".
_PARAMETER_NAME = re.compile(
    r"(?<![\w./\\'\"-])(?P<backtick>`)?(?:data|targets|decision)\.(?P<name>\w+)(?![\w/\\]|\.\w)"
    r"(?:(?:=|: )(?P<boolean>[Tt]rue|[Ff]alse)\b|(?P<assignment>=))?"
    r"(?(backtick)(?P<value>[^`]*)`)(?!`? in --config)"
)


def translate_parameter_names(message: str, command: click.Command | None) -> str:
    """Return `message` with `data.cut=age` as `--cut age`, where `command` has that option."""
    parameters = command.get_params(click.Context(command)) if command else []
    options = {option.name: option for option in parameters if isinstance(option, click.Option)}

    def format_option(match: re.Match[str]) -> str:
        if (option := options.get(match["name"])) is None:
            return match[0]
        if match["boolean"]:
            is_negated = match["boolean"].lower() == "false" and option.secondary_opts
            return (option.secondary_opts if is_negated else option.opts)[0]
        flags = " or ".join([option.opts[0], *option.secondary_opts])
        return flags + (" " if match["assignment"] else "") + (match["value"] or "")

    return _PARAMETER_NAME.sub(format_option, message)
