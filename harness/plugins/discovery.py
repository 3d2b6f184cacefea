"""Finds methods, protocols and backbones by their files, and imports only those that are used."""

import ast
import importlib
import importlib.util
import inspect
import sys
import traceback
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Literal, TypeVar

from harness.errors import HarnessError, unknown

Kind = Literal["method", "protocol", "backbone"]
KINDS: tuple[Kind, ...] = ("method", "backbone", "protocol")
T = TypeVar("T")

# Relative to this file, because a user's own `methods` package can hide the built-in one.
PACKAGE = Path(__file__).resolve().parents[1]
BUILT_IN: dict[Kind, Path] = {
    "method": PACKAGE.parent / "methods",
    "protocol": PACKAGE.parent / "protocols",
    "backbone": PACKAGE / "backbones",
}


class PluginError(HarnessError):
    """One plug-in cannot be used. The others can."""


def own_traceback(error: BaseException) -> str:
    """Without the frames that lead from the harness to a plug-in's code."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename.startswith((str(PACKAGE), "<frozen", importlib.__path__[0])):
        del report.stack[0]
    return "".join(report.format()).rstrip()


def name_of(path: Path) -> str:
    return path.stem.replace("_", "-")


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    path: Path
    module_name: str | None = None  # where it belongs to a package; other files are loaded by their path
    problem: str | None = None  # known without importing it

    @property
    def built_in(self) -> bool:
        return self.path.parent == BUILT_IN[self.kind]

    def summary(self) -> str:
        """The first line of the file's docstring."""
        if self.problem:
            return f"Broken: {self.problem.splitlines()[0]}"
        try:
            return (ast.get_docstring(ast.parse(self.path.read_bytes())) or "").partition("\n")[0]
        except SyntaxError as error:
            return f"Broken: {error.msg} in {self.path}, line {error.lineno}"

    def module(self) -> ModuleType:
        if self.problem:
            raise PluginError(self.problem)
        try:
            return importlib.import_module(self.module_name) if self.module_name else self._execute()
        except (Exception, SystemExit) as error:
            raise PluginError(f"The {self.kind} {self.name} failed to import:\n{own_traceback(error)}") from error

    def _execute(self) -> ModuleType:
        source = self.path.read_bytes()
        name = f"pointssl_{self.kind}_{zlib.crc32(bytes(self.path) + source):08x}"  # an edited file is a new module
        if name not in sys.modules:
            if not self.built_in:  # its neighbours are importable, however the command was started
                sys.path += [str(folder) for folder in self.path.parents[:2] if str(folder) not in sys.path]
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self.path)
            try:
                exec(compile(source, self.path, "exec"), vars(module))  # cached bytecode can miss a quick edit
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def classes(self, base: type[T]) -> list[type[T]]:
        """The subclasses of `base` that the file defines, other than the bases of its own."""
        module = self.module()
        members = {cls for _, cls in inspect.getmembers(module, inspect.isclass) if issubclass(cls, base)}
        defined = [cls for cls in members if cls.__module__ == module.__name__]
        return [cls for cls in defined if not any(cls in other.__mro__[1:] for other in defined)]

    def load(self, base: type[T]) -> type[T]:
        if len(found := self.classes(base)) != 1:
            raise PluginError(f"{self.path} must define one subclass of {base.__name__}, not {len(found)}.")
        return found[0]


def _is_plugin(path: Path) -> bool:
    """A user's folder may also hold helpers and scripts, which must be neither listed nor run."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except SyntaxError:
        return True  # so that using it shows the error
    except OSError:
        return False
    imported = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    bases = [ast.unparse(base) for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    defines = any(not base.endswith("Module") for base in bases) or any(call.endswith("as_backbone") for call in calls)
    return defines and any(name.partition(".")[0] in ("harness", "methods", "protocols") for name in imported)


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


def _candidates(kind: Kind) -> Iterator[Plugin]:
    for path in sorted(BUILT_IN[kind].glob("[!_.]*.py")):
        if kind == "backbone" and path.stem in ("adapter", "base", "recipes", "weights"):
            continue
        yield Plugin(kind, name_of(path), path, f"harness.backbones.{path.stem}" if kind == "backbone" else None)
    if kind != "backbone":  # a method brings its own
        local = Path(f"{kind}s").resolve()
        if local != BUILT_IN[kind]:
            yield from (Plugin(kind, name_of(p), p) for p in sorted(local.glob("[!_.]*.py")) if _is_plugin(p))
        yield from _installed(kind)


def _merged(first: Plugin, second: Plugin) -> Plugin:
    """Two of one name. A checkout beside an installed copy of it holds the same file twice, which is no clash."""
    if not (first.problem or second.problem) and first.path.read_bytes() == second.path.read_bytes():
        return first
    clash = f"Two {first.kind}s are named {first.name}: {first.path} and {second.path}. Rename one."
    return replace(first, problem=clash)


def discover(kind: Kind) -> dict[str, Plugin]:
    """The built-in ones, those in ./methods or ./protocols, and those of installed packages' entry points."""
    plugins: dict[str, Plugin] = {}
    for plugin in _candidates(kind):
        plugins[plugin.name] = _merged(plugins[plugin.name], plugin) if plugin.name in plugins else plugin
    return plugins


def find(kind: Kind, name: str) -> Plugin:
    """By name, or by the path of a `.py` file."""
    plugins = discover(kind)
    if name.endswith(".py") and kind != "backbone":
        if not (path := Path(name).expanduser().resolve()).is_file():
            raise HarnessError(f"There is no {kind} file at {name}.")
        plugin = Plugin(kind, name_of(path), path)
        return _merged(plugins[plugin.name], plugin) if plugin.name in plugins else plugin
    if (spelt_as_listed := name.replace("_", "-")) not in plugins and name not in plugins:
        raise unknown(kind, name, plugins)
    return plugins.get(name) or plugins[spelt_as_listed]
