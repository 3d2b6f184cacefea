"""Data flows one way: methods and protocols import the harness, and it knows none of them."""

import ast
import subprocess
import sys

import pytest

from harness.plugins.discovery import BUILT_IN, PACKAGE, discover

PLUGINS = [path for kind in ("method", "protocol") for path in BUILT_IN[kind].glob("*.py")]


def nodes(path):
    return list(ast.walk(ast.parse(path.read_bytes())))


def test_nothing_imports_a_method_or_a_protocol():
    for path in [*PACKAGE.rglob("*.py"), *PLUGINS]:
        imported = [node.module or "" for node in nodes(path) if isinstance(node, ast.ImportFrom)]
        imported += [alias.name for node in nodes(path) if isinstance(node, ast.Import) for alias in node.names]
        assert not {name.partition(".")[0] for name in imported} & {"methods", "protocols", ""}, path


def test_the_harness_never_branches_on_a_method_or_a_protocol():
    names = {*discover("method"), *discover("protocol")} - {"few-shot"}  # also the name of a recipe's purpose
    for path in PACKAGE.rglob("*.py"):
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
