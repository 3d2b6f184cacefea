"""Finds methods, protocols and backbones by their files, and imports only those that are used."""

import ast
import builtins
import importlib
import importlib.util
import inspect
import sys
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Literal

from harness.errors import HarnessError, unknown
from harness.plugins import loading
from harness.plugins.imports import helpers, imported_names
from harness.plugins.loading import BUILT_IN, PACKAGE

Kind = Literal["method", "protocol", "backbone"]
KINDS: tuple[Kind, ...] = ("method", "backbone", "protocol")

BASES = {"method": {"Method", "Backbone"}, "protocol": {"Protocol", "Finetuning", "Folds"}, "backbone": {"Backbone"}}
OTHER_BASES_FROM = {"torch", "torch_geometric", "numpy", "pydantic", "sklearn", *sys.stdlib_module_names}


class PluginError(HarnessError):
    """One plug-in cannot be used. The others can."""


def own_traceback(error: BaseException) -> str:
    """An error's traceback, without the frames that lead from the harness to a plug-in's code."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and not (
        report.stack[0].filename.endswith(".py") and loading.is_own(Path(report.stack[0].filename).resolve())
    ):
        del report.stack[0]
    return "".join(report.format()).rstrip()


def name_of(path: Path) -> str:
    return path.stem.replace("_", "-")


def is_named_like(path: Path, class_name: str) -> bool:
    return name_of(path).replace("-", "").lower() == class_name.replace("_", "").lower()


@dataclass(frozen=True)
class Plugin:
    """The file of one method, protocol or backbone."""

    kind: Kind
    name: str
    path: Path
    module_name: str | None = None  # where it belongs to a package; other files are loaded by their path
    problem: str | None = None  # why it cannot be used, if that is known without importing it

    def summary(self) -> str:
        """The first line of the file's docstring."""
        if self.problem:
            return f"Broken: {self.problem.splitlines()[0]}"
        try:
            return (ast.get_docstring(_parsed(self.path.read_bytes())[0]) or "").partition("\n")[0]
        except SyntaxError as error:
            return f"Broken: {error.msg} in {self.path}, line {error.lineno}"

    def module(self) -> ModuleType:
        if self.problem:
            raise PluginError(self.problem)
        try:
            with loading.afresh(), loading.watching(loading.note_side_file):
                return self._import()
        except (Exception, SystemExit) as error:
            raise PluginError(f"The {self.kind} {self.name} failed to import:\n{own_traceback(error)}") from error

    def _import(self) -> ModuleType:
        if self.module_name:
            if not self.path.is_relative_to(PACKAGE):
                depth = self.module_name.count(".") - (self.path.stem != "__init__")
                loading.plugin_packages.add(self.path.parents[depth] if depth >= 0 else self.path)
                loading.forget([self.module_name, *helpers(self.path).values()])
            return importlib.import_module(self.module_name)
        name = f"pointssl_{self.kind}_{zlib.crc32(bytes(self.path) + loading.source(self.path)):08x}"
        if not (name in sys.modules and loading.is_fresh(name)):
            loading.make_importable([*self.path.parents[:2], BUILT_IN["method"], BUILT_IN["protocol"]])
            loading.forget([name, *helpers(self.path).values()])
            spec = importlib.util.spec_from_loader(name, loader := loading.Loader(name, str(self.path)))
            assert spec
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def classes[T](self, base: type[T]) -> list[type[T]]:
        """The subclasses of `base` that the file defines, without those that it subclasses again."""
        module = self.module()
        members = {cls for _, cls in inspect.getmembers(module, inspect.isclass) if issubclass(cls, base)}
        defined = [cls for cls in members if cls.__module__ == module.__name__]
        return [cls for cls in defined if not any(cls in other.__mro__[1:] for other in defined)]

    def load[T](self, base: type[T]) -> type[T]:
        if len(found := self.classes(base)) != 1:
            raise PluginError(f"{self.path} must define one subclass of {base.__name__}, not {len(found)}.")
        return found[0]


@lru_cache(256)
def _parsed(content: bytes) -> tuple[ast.Module, list[ast.AST]]:
    """A file's tree, and all of its nodes."""
    tree = ast.parse(content)
    return tree, list(ast.walk(tree))


def _is_plugin(path: Path, kind: Kind, seen: tuple[Path, ...] = ()) -> bool:
    """Whether a file extends a plug-in's base class. A folder may also hold helpers and scripts, which must not run."""
    try:
        _, nodes = _parsed(path.read_bytes())
    except SyntaxError:
        return True  # so that using it shows the error
    except OSError:
        return False
    origins = dict.fromkeys(dir(builtins), "builtins")
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        origins |= {alias.asname or alias.name.partition(".")[0]: package + alias.name for alias in node.names}
    uses_harness = any(origin.partition(".")[0] in ("harness", "methods", "protocols") for origin in origins.values())

    def is_base(written: str) -> bool:
        first, dot, rest = written.partition(".")
        package, *_, name = f"{origins.get(first, 'builtins')}{dot}{rest}".split(".") * 2
        if package in OTHER_BASES_FROM or name.endswith(("Settings", "Recipe", "Module")):
            return False
        if package == "harness":
            return name in BASES[kind] or (kind != "protocol" and ".backbones." in origins[first])
        files = [folder / f"{package}.py" for folder in (*path.parents[:2], BUILT_IN[kind])]
        if file := next((file for file in files if file.is_file() and file not in (path, *seen)), None):
            return _is_plugin(file, kind, (path, *seen))
        return uses_harness

    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    calls = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    return any(map(is_base, bases)) or any(call.endswith("as_backbone") for call in calls)


def _installed(kind: Kind) -> Iterator[Plugin]:
    for entry in entry_points(group=f"pointssl_bench.{kind}s"):
        try:
            spec = importlib.util.find_spec(entry.module)
            if not (spec and spec.origin):
                raise ModuleNotFoundError(f"No module named {entry.module!r}")
            yield Plugin(kind, entry.name, Path(spec.origin).resolve(), entry.module)
        except Exception as error:
            problem = f"The {kind} {entry.name} failed to import:\n{own_traceback(error)}"
            yield Plugin(kind, entry.name, Path(entry.module), problem=problem)


def _is_plain_network(path: Path, neighbours: list[Path]) -> bool:
    """Whether a file has a class named like it, or has any subclass and is imported by no neighbour."""
    classes = [node for node in _statements(path) if isinstance(node, ast.ClassDef) and node.bases]
    imported = (
        name for other in neighbours if other != path for node in _statements(other) for name in imported_names(node)
    )
    named = any(is_named_like(path, node.name) for node in classes)
    return named or (bool(classes) and not any(path.stem in name.split(".") for name in imported))


def _statements(path: Path) -> list[ast.stmt]:
    try:
        return _parsed(path.read_bytes())[0].body
    except (SyntaxError, OSError):
        return []


def _files(kind: Kind) -> list[Path]:
    folders = [BUILT_IN[kind], Path(f"{kind}s").resolve()]
    return [path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("[!_.]*.py"))]


def _candidates(kind: Kind) -> Iterator[Plugin]:
    files = _files(kind)
    own_backbones = [path for path in files if kind == "backbone" and not path.is_relative_to(PACKAGE)]
    for path in files:
        is_plain = path in own_backbones and _is_plain_network(path, own_backbones)
        if is_plain or (path != PACKAGE / "backbones/adapter.py" and _is_plugin(path, kind)):
            in_harness = path.is_relative_to(PACKAGE)
            yield Plugin(kind, name_of(path), path.resolve(), f"harness.backbones.{path.stem}" if in_harness else None)
    yield from _installed(kind)


def _merged(first: Plugin, second: Plugin) -> Plugin:
    """One plug-in from two of the same name: a clash, unless their files are equal, as in an installed checkout."""
    if not (first.problem or second.problem) and first.path.read_bytes() == second.path.read_bytes():
        return first
    clash = f"Two {first.kind}s are named {first.name}: {first.path} and {second.path}. Rename one."
    return replace(first, problem=clash)


def discover(kind: Kind) -> dict[str, Plugin]:
    """The plug-ins of a kind: built in, in ./methods, ./backbones or ./protocols, or installed as entry points."""
    plugins: dict[str, Plugin] = {}
    for plugin in loading.once_a_command((kind, Path.cwd()), lambda: list(_candidates(kind))):
        plugins[plugin.name] = _merged(plugins[plugin.name], plugin) if plugin.name in plugins else plugin
    return plugins


def find(kind: Kind, name: str, among: dict[str, Plugin] | None = None) -> Plugin:
    """The plug-in of this name, or at this path of a `.py` file."""
    plugins = among or discover(kind)
    if name.endswith(".py") and kind != "backbone":
        if not (path := Path(name).expanduser().resolve()).is_file():
            raise HarnessError(f"There is no {kind} file at {name}.")
        plugin = Plugin(kind, name_of(path), path)
        return _merged(plugins[plugin.name], plugin) if plugin.name in plugins else plugin
    if (spelt_as_listed := name.replace("_", "-")) not in plugins and name not in plugins:
        if helper := next((path for path in _files(kind) if name_of(path) == spelt_as_listed), None):
            reason = "no class named like it" if kind == "backbone" else f"no subclass of harness.{kind.title()}"
            raise HarnessError(f"{helper} counts as a helper, as it has {reason}.")
        raise unknown(kind, name, plugins)
    return plugins.get(name) or plugins[spelt_as_listed]
