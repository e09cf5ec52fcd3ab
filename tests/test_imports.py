"""Import rules that import-linter's contracts do not cover."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import evenhand

PACKAGE = Path(evenhand.__file__).parent


def test_package_has_no_relative_or_pickle_imports():
    """`hash_source` follows only absolute imports, and no artifact may be a pickle."""
    paths = list(PACKAGE.rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names = {node.module}
            elif isinstance(node, ast.Import):
                names = {alias.name for alias in node.names}
            else:
                continue
            assert not names & {"pickle", "cloudpickle"}, path


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        (
            "from evenhand.commands.main import main; main(['--help'], standalone_mode=False)",
            {"kedro", "numpy", "pandas", "pydantic"},
        ),
        (
            "import evenhand.settings, evenhand.pipeline_registry as r; r.register_pipelines()",
            {"captum", "matplotlib", "sklearn", "torch", "umap"},
        ),
    ],
)
def test_startup_imports_no_large_library(code, forbidden_modules):
    script = f"{code}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "evenhand" in modules and not forbidden_modules & set(modules)
