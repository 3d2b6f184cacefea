"""A hash of a plug-in's code, so that editing it reruns its jobs and no one else's."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.plugins.discovery import BUILT_IN, PACKAGE

_LIBRARY_FOLDERS = (PACKAGE, Path(sysconfig.get_path("stdlib")).resolve())


def _without_docstrings(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return ast.unparse(tree)


def _imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _source_file(module: str) -> Path | None:
    with suppress(ImportError, AttributeError, ValueError):
        if (spec := importlib.util.find_spec(module)) and spec.origin and spec.origin.endswith(".py"):
            return Path(spec.origin).resolve()
    return None


def _is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts) and path.parent not in BUILT_IN.values()
    return bool(installed) or any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


@cache
def _is_in_a_library(top_level_module: str) -> bool:
    path = _source_file(top_level_module)
    return top_level_module in sys.stdlib_module_names or (path is not None and _is_library(path))


def code_hash(cls: type) -> str:
    """Of the class's file and the user's own files that it imports, without comments, docstrings or layout."""
    module = sys.modules[cls.__module__]
    if not getattr(module, "__file__", None):  # typed into a notebook
        return ""
    own_package = cls.__module__.partition(".")[0]
    queue = [(Path(str(module.__file__)).resolve(), module.__package__ or "")]
    texts: dict[Path, str] = {}
    while queue:
        path, package = queue.pop()
        if path in texts:
            continue
        tree = ast.parse(path.read_bytes())
        texts[path] = _without_docstrings(tree)
        for name in _imported_names(tree, package):
            top_level = name.partition(".")[0]
            if top_level != own_package and _is_in_a_library(top_level):
                continue
            if (found := _source_file(name)) and (top_level == own_package or not _is_library(found)):
                queue.append((found, name if found.stem == "__init__" else name.rpartition(".")[0]))
    return hashlib.sha256("\0".join(sorted(texts.values())).encode()).hexdigest()[:16]


def version_of(cls: type, version: int) -> str:
    """Built-in backbones and protocols raise their version by hand, so that tidying them keeps old results."""
    path = Path(getattr(sys.modules[cls.__module__], "__file__", None) or "").resolve()
    built_in = path.is_relative_to(PACKAGE) or path.parent in BUILT_IN.values()
    return str(version) if built_in else f"{version}+{code_hash(cls)}"
