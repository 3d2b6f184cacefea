"""Which files a Python file imports, found without running any of them."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from harness import HOMES
from harness.plugins.loading import PACKAGE, is_own, once_a_command, source

# These change no result: they report, store, plan, or read data whose content is fingerprinted.
NOT_COMPUTING = {
    "harness": {"authoring", "checkpoints", "cli", "execution", "plugins", "report", "runs"}
    | {"differences", "errors", "exhibits", "files", "progress", "words"},
    "harness.training": {"memory", "monitor", "signals", "sizes", "tensorboard", "tsne"},
    "harness.data": {"benchmarks", "catalog", "demo", "formats", "in_memory", "overlap", "own"},
}
ANY_NEIGHBOUR = "*"  # stands for a module whose name is computed


def imported_names(node: ast.AST) -> Iterator[str]:
    """The dotted names of the modules and members that some code imports. Relative ones keep their leading dots."""
    for each in ast.walk(node):
        if isinstance(each, ast.Import):
            yield from (alias.name for alias in each.names)
        elif isinstance(each, ast.ImportFrom):
            module = "." * each.level + (f"{each.module}." if each.module else "")
            for name in (alias.name for alias in each.names):
                yield f"harness.{HOMES[name]}" if module == "harness." and name in HOMES else module + name
        elif isinstance(each, ast.Call) and ast.unparse(each.func).endswith(("import_module", "__import__")):
            yield next((str(name.value) for name in each.args[:1] if isinstance(name, ast.Constant)), ANY_NEIGHBOUR)


def resolve(name: str, importer: Path) -> dict[Path, str]:
    """The files that importing a name runs, with their modules' names. Libraries are left out."""
    if name == ANY_NEIGHBOUR:
        return {path: path.stem for path in sorted(importer.parent.glob("*.py"))} if is_own(importer) else {}
    if name.partition(".")[0] == "harness":
        return _in_harness(name)
    if name.partition(".")[0] in sys.stdlib_module_names or importer.is_relative_to(PACKAGE):
        return {}
    level = len(name) - len(name.lstrip("."))
    folders = [str(importer.parents[level - 1])] if level else None
    return once_a_command((name, str(folders), *sys.path), lambda: _search(name, folders))


@cache
def _in_harness(name: str) -> dict[Path, str]:
    return _search(name, [str(PACKAGE.parent)])


def _search(name: str, folders: list[str] | None) -> dict[Path, str]:
    """The files along a dotted name. Its first part is looked for in `folders`, or wherever Python would look."""
    parts = name.lstrip(".").split(".")
    found = {}
    for depth, part in enumerate(parts):
        package = ".".join(parts[:depth])
        if part in NOT_COMPUTING.get(package, ()):
            return {}
        finders = [PathFinder] if folders else sys.meta_path
        if not (spec := next(filter(None, (finder.find_spec(part, folders) for finder in finders)), None)):
            break
        if spec.origin and spec.origin.endswith(".py"):
            path = Path(spec.origin).resolve()
            if not (is_own(path) or path.is_relative_to(PACKAGE)):
                break
            if path != PACKAGE / "__init__.py":
                found[path] = "" if name.startswith(".") else ".".join(parts[: depth + 1])
        # A namespace package's own list would be looked up again under its bare name.
        locations = getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations)
        if not (folders := list(locations or ())):
            break
    return found


def helpers(path: Path) -> dict[Path, str]:
    """The user's files that a file imports, directly or not."""
    found: dict[Path, str] = {}
    queue = [path]
    while queue:
        importer = queue.pop()
        try:
            names = set(imported_names(ast.parse(source(importer))))
        except SyntaxError:  # importing it will say so
            continue
        for name in (name for name in names if not name.startswith("harness.")):
            new = {file: module for file, module in resolve(name, importer).items() if file not in found}
            found |= new
            queue += new
    return found
