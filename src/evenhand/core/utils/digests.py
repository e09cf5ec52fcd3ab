"""SHA-256 digests of files, tables and source code, for staleness checks and cache keys."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


def hash_lines(lines: Iterable[str]) -> str:
    """Return the digest of `lines`. Their order matters."""
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def hash_path(path: Path) -> str:
    """Return the digest of a file, or of the names and contents of a directory's visible files."""
    if path.is_dir():
        entries = (entry for entry in path.iterdir() if not entry.name.startswith("."))
        return hash_lines(sorted(f"{entry.name} {hash_path(entry)}" for entry in entries))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache  # Like an import, this keeps the version that the process read first.
def hash_package() -> str:
    """Return the digest of Evenhand's code and templates, whatever their line ends."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    paths = [*root.rglob("*.py"), *root.rglob("templates/*.*")]
    for name in sorted(path.relative_to(root).as_posix() for path in paths):
        digest.update(f"{name}\0".encode() + (root / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def hash_frame(frame: "pd.DataFrame") -> str:
    """Return the digest of the column names, dtypes and values of `frame`, without its index."""
    from pandas.util import hash_pandas_object

    digest = hashlib.sha256()
    for name, column in frame.items():
        digest.update(f"{name!r} {column.dtype}\n".encode())
        # An object column may hold unhashable values, or equal ones of two types: 1 and True.
        values = column.map(repr) if column.dtype == object else column
        digest.update(hash_pandas_object(values, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def hash_source(module_name: str) -> str:
    """Return the digest of a module and of all that it imports from its own top-level package.

    Absolute imports are followed transitively, including those inside functions, so an edit to
    the report does not change the digest of a trainer. Comments, docstrings, layout and import
    order do not count. The `templates` directory beside a file that imports Jinja does.
    """
    package_name = module_name.partition(".")[0]
    root = sys.modules[package_name].__path__[0]
    pending_names, visited_names, lines = [module_name], set(), []
    while pending_names:
        name = pending_names.pop()
        if name.partition(".")[0] != package_name or name in visited_names:
            continue
        visited_names.add(name)
        if path := _find_module_file(root, name):
            source_file = _parse_source_file(path)
            lines.append(f"{name} {source_file.digest}")
            pending_names += source_file.imported_names
    return hash_lines(sorted(lines))


@cache
def _find_module_file(package_directory: str, module_name: str) -> Path | None:
    path = Path(package_directory).parent / f"{module_name.replace('.', '/')}.py"
    return path if path.is_file() else None


class _SourceFile(NamedTuple):
    digest: str
    imported_names: list[str]


@cache  # Like an import, this keeps the version of the file that the process read first.
def _parse_source_file(path: Path) -> _SourceFile:
    tree = ast.parse(path.read_bytes())
    imported_names: list[str] = []
    for node in _walk_statements(tree):
        match node:
            case ast.Import(names=aliases):
                imported_names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), names=aliases):
                imported_names += [module, *(f"{module}.{alias.name}" for alias in aliases)]
            case ast.Module() | ast.ClassDef() | ast.FunctionDef() if ast.get_docstring(node):
                del node.body[0]
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    lines = sorted(map(ast.unparse, imports))
    lines += [ast.unparse(node) for node in tree.body if node not in imports]
    template_directory = path.with_name("templates")
    if "jinja2" in imported_names and template_directory.is_dir():
        lines.append(hash_path(template_directory))
    return _SourceFile(hash_lines(lines), imported_names)


def _walk_statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but skip expressions, which are most of a file and contain no import."""
    yield parent
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.expr):
            yield from _walk_statements(node)
