"""Data flows one way: methods and protocols import the harness, and it knows none of them."""

import ast
import subprocess
import sys

import pytest

from harness.plugins.discovery import BUILT_IN, PACKAGE, discover
from harness.plugins.imports import imported_names

# After the single files at the top of the package.
LAYERS = [
    (),
    ("plugins",),
    ("runs",),
    ("geometry", "layers"),
    ("data",),
    ("backbones",),
    ("checkpoints",),
    ("training",),
]
LAYERS += [("contracts",), ("execution",), ("report",), ("authoring", "cli")]
SIDEWAYS = {("layers", "geometry"), ("cli", "authoring")}
PLUGINS = [path for kind in ("method", "protocol") for path in BUILT_IN[kind].glob("*.py")]


def nodes(path):
    return list(ast.walk(ast.parse(path.read_bytes())))


def test_nothing_imports_a_method_or_a_protocol():
    for path in [*PACKAGE.rglob("*.py"), *PLUGINS]:
        imported = [node.module or "" for node in nodes(path) if isinstance(node, ast.ImportFrom)]
        imported += [alias.name for node in nodes(path) if isinstance(node, ast.Import) for alias in node.names]
        assert not {name.partition(".")[0] for name in imported} & {"methods", "protocols", ""}, path


def test_each_layer_imports_only_from_those_before_it():
    def layer(module):
        return next((rank for rank, names in enumerate(LAYERS) if module in names), 0)

    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}:
        own = path.relative_to(PACKAGE).parts[0]
        assert path.parent == PACKAGE or layer(own), f"{own} has no place among the layers"
        for name in imported_names(ast.parse(path.read_bytes())):
            package, other, *_ = *name.split("."), ""
            if package == "harness" and other != own:
                assert layer(other) < layer(own) or layer(other) == 0 or (own, other) in SIDEWAYS, (path, name)
                assert own != "report" or other in ("runs", "plugins") or layer(other) == 0, (path, name)


def test_the_harness_never_branches_on_a_method_or_a_protocol():
    names = {*discover("method"), *discover("protocol")} - {"few-shot", "knn"}  # also a purpose and an operator
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "runs/format_1.py"}:  # which recorded names, not facts
        tests = [node for node in nodes(path) if isinstance(node, ast.Compare | ast.Match | ast.Dict | ast.Subscript)]
        constants = {node.value for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant)}
        assert not constants & names, path


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["run", "--help"]])
def test_help_and_list_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "harness", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {line.rpartition("|")[2].strip() for line in imports.splitlines()} & {
        "torch",
        "numba",
        "pandas",
        "sklearn",
    }
