"""Finds methods, protocols and backbones by their files, and imports only those that are used."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from harness.errors import HarnessError, unknown

Kind = Literal["method", "protocol", "backbone"]
KINDS: tuple[Kind, ...] = ("method", "backbone", "protocol")
T = TypeVar("T")

# Relative to this file, because a user's own `methods` package can hide the built-in one.
_PACKAGE = Path(__file__).resolve().parent
BUILT_IN: dict[Kind, Path] = {
    "method": _PACKAGE.parent / "methods",
    "protocol": _PACKAGE.parent / "protocols",
    "backbone": _PACKAGE / "backbones",
}


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem.replace("_", "-")

    def summary(self) -> str:
        """The first line of the file's docstring."""
        return (ast.get_docstring(ast.parse(self.path.read_bytes())) or "").partition("\n")[0]

    def code_hash(self) -> str:
        """Changes with the file's code, but not with its comments, docstrings or layout."""
        tree = ast.parse(self.path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
                node.body = node.body[1:]
        return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]

    def load(self, base: type[T]) -> type[T]:
        """The one subclass of `base` that the file defines."""
        if self.kind == "backbone":
            module = importlib.import_module(f"harness.backbones.{self.path.stem}")
        else:
            module_name = f"pointssl_{self.kind}_{self.path.stem}_{self.code_hash()}"
            if module_name not in sys.modules:
                spec = importlib.util.spec_from_file_location(module_name, self.path)
                assert spec and spec.loader
                sys.modules[module_name] = importlib.util.module_from_spec(spec)
                try:
                    spec.loader.exec_module(sys.modules[module_name])
                except BaseException:
                    del sys.modules[module_name]
                    raise
            module = sys.modules[module_name]
        classes = inspect.getmembers(module, inspect.isclass)
        found = [cls for _, cls in classes if issubclass(cls, base) and cls.__module__ == module.__name__]
        if len(found) != 1:
            raise HarnessError(f"{self.path} must define one subclass of {base.__name__}, not {len(found)}.")
        return found[0]


def discover(kind: Kind) -> dict[str, Plugin]:
    plugins = (Plugin(kind, path) for path in sorted(BUILT_IN[kind].glob("[!_.]*.py")))
    return {plugin.name: plugin for plugin in plugins}


def find(kind: Kind, name: str) -> Plugin:
    plugins = discover(kind)
    if name not in plugins:
        raise unknown(kind, name, plugins)
    return plugins[name]
