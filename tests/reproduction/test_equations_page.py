import pkgutil
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "equations.md").read_text(encoding="utf-8")


def test_every_named_function_exists():
    names = set(re.findall(r"`(\w+(?:\.\w+){2,})`", PAGE))
    assert len(names) > 30
    for name in names:
        package = "evenhand" if name.startswith("reproduction.") else "evenhand.core"
        assert pkgutil.resolve_name(f"{package}.{name}"), name


@pytest.mark.parametrize(("paper", "equation_count"), [("Gurovich", 11), ("Wang", 9)])
def test_every_equation_names_function(paper, equation_count):
    section = PAGE.split(f"\n## {paper}")[1].split("\n## ")[0]
    numbers = re.findall(r"^\| (\d+) \|.*\| `\w+\.\w+\.\w+", section, re.M)
    assert numbers == [str(number) for number in range(1, equation_count + 1)]
