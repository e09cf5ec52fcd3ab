"""Configure standard output to accept any text."""

import io
import sys


def replace_unencodable_output() -> None:
    """Print `?` where the output's encoding lacks a character, such as Δ or one in a name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
