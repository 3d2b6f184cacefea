"""A digest of the code that computes a result: some files, and all that they import and read.

Comments, docstrings, messages and figures are left out. So is the code that only chooses settings, such as a preset's
defaults, since a job holds its settings by value. Whatever might compute counts.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from harness.plugins.imports import imported_names, resolve
from harness.plugins.loading import PACKAGE, file_digest, is_own, side_files, source

CONTRACTS = {"Method", "Backbone", "Protocol", "Setup"}
# The methods of those classes that compute no result.
DESCRIBING = {"defaults", "backbone_changes", "recipe", "departures", "estimate_seconds", "exhibits"}
MESSAGES = re.compile(  # the calls whose strings are only shown
    r"(console\.)?print|warnings\.warn|log(ger|ging)?\.(debug|info|warning)"
    r"|Difference|(Harness|Diverged|Unsupported)Error|.*left_out\.append"
)
EXHIBITS, CAPTIONS = {"Cloud", "Clouds", "Heatmap", "Scatter"}, {"title", "x", "y", "unit", "label", "legend"}
OPENED_BY_LIBRARIES = (".safetensors", ".h5", ".hdf5")  # without Python's `open`, so only their names can be seen


@dataclass(frozen=True)
class Code:
    digest: str
    files: dict[Path, str]  # each file's own digest, from which the whole is made
    modules: frozenset[Path]  # all that it may import, whether or not they count


@dataclass(eq=False)
class _Piece:
    """A statement of a module, a member of a class, or a field's default."""

    node: ast.AST
    defines: str = ""  # a module's function, constant or import, or a class's method
    owner: str = ""  # the class of a method or of a default
    text: str = field(init=False)

    def __post_init__(self) -> None:
        nodes = list(ast.walk(self.node))
        self.text, self.imports = ast.unparse(self.node), set(imported_names(self.node))
        self.uses = {_last_name(n) for n in nodes if isinstance(getattr(n, "ctx", None), ast.Load)}
        self.calls = {_last_name(n.func) for n in nodes if isinstance(n, ast.Call)}
        strings = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
        self.named_files = {text for text in strings if text.endswith(OPENED_BY_LIBRARIES)}


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


class _WithoutProse(ast.NodeTransformer):
    """Strips docstrings, messages and the captions of figures from a syntax tree."""

    in_message = False

    def visit(self, node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if self.in_message and isinstance(node, ast.JoinedStr | ast.Constant):
            return ast.Constant("") if isinstance(getattr(node, "value", ""), str) else node
        if isinstance(node, ast.Assert):
            node.msg = None
        if isinstance(node, ast.Call) and _last_name(node.func) in EXHIBITS:
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in CAPTIONS]
        is_message = isinstance(node, ast.Raise) or bool(
            isinstance(node, ast.Call) and MESSAGES.fullmatch(ast.unparse(node.func))
        )
        before, self.in_message = self.in_message, self.in_message or is_message
        self.generic_visit(node)
        self.in_message = before
        return node


def _class_pieces(node: ast.ClassDef) -> Iterator[_Piece]:
    members, node.body = node.body, [ast.Pass()]
    yield _Piece(node)
    for member in members:
        if isinstance(member, ast.AnnAssign) and member.value and not ast.unparse(member).startswith("_"):
            is_field = "ClassVar" not in ast.unparse(member.annotation)
            default, member.value = member.value, None
            yield from (_Piece(member), _Piece(default, owner=node.name * is_field))
        elif isinstance(member, ast.FunctionDef):
            yield _Piece(member, member.name, node.name)
        else:
            yield _Piece(member)


@lru_cache(512)
def _pieces(content: bytes) -> list[_Piece]:
    tree, pieces = ast.parse(content), list[_Piece]()
    _WithoutProse().visit(tree)
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            pieces += _class_pieces(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                pieces.append(_Piece(single, (alias.asname or alias.name).partition(".")[0]))
        elif isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
            pieces.append(_Piece(node, node.targets[0].id))
        else:
            pieces.append(_Piece(node, node.name if isinstance(node, ast.FunctionDef) else ""))
    return pieces


def _reached(roots: Iterable[Path], skipped: set[_Piece]) -> tuple[list[Path], set[Path]]:
    """The Python files that the roots import, directly or not, and the other files that those read."""
    modules, others = list(dict.fromkeys(roots)), set[Path]()
    for path in modules:  # the loop appends to this list
        imports = {p: {file for name in p.imports for file in resolve(name, path)} for p in _pieces(source(path))}
        named = (
            (base / name).resolve()
            for piece in imports
            for name in piece.named_files
            for base in (path.parent, Path.cwd())
        )
        needed = side_files.get(path, set()).difference(*imports.values()) | set(named if is_own(path) else ())
        if not path.is_relative_to(PACKAGE / "execution"):  # it starts every kind of job, and so imports everything
            needed = needed.union(*(files for piece, files in imports.items() if piece not in skipped))
        needed = {file for file in needed if file in modules or file.exists()}
        modules += sorted(file for file in needed if file.suffix == ".py" and file not in modules)
        others |= {file for file in needed if file.suffix != ".py"}
    return modules, others


def _reachable(names: set[str], links: list[tuple[str, str]]) -> set[str]:
    """The names, and all that can be reached from them along the links."""
    while new := {end for start, end in links if start in names} - names:
        names = names | new
    return names


def _describing(modules: list[Path]) -> set[_Piece]:
    """The pieces that only describe a job, with the functions, constants and imports that serve nothing else."""
    pieces = {path: _pieces(source(path)) for path in modules}
    everything = [piece for own in pieces.values() for piece in own]
    classes = [piece.node for piece in everything if isinstance(piece.node, ast.ClassDef)]
    children = [(_last_name(base), node.name) for node in classes for base in node.bases]
    contracts, settings = _reachable(CONTRACTS, children), _reachable({"Settings"}, children)
    skipped = set()
    for own in pieces.values():
        members = {
            p
            for p in own
            if (p.owner in contracts and p.defines in DESCRIBING) or (p.owner in settings and not p.defines)
        }
        top_level = [piece for piece in own if piece.defines and not piece.owner]
        needs = [(piece.defines, name) for piece in top_level for name in piece.uses]
        served = _reachable({name for piece in members for name in piece.uses}, needs)
        skipped |= members | {piece for piece in top_level if piece.defines in served}
    while True:  # a skipped piece counts after all if a kept one uses it
        kept = [(path, piece) for path, own in pieces.items() for piece in own if piece not in skipped]
        used = {name for _, piece in kept for name in piece.uses}
        built = _reachable({name for _, piece in kept for name in piece.calls}, [link[::-1] for link in children])
        called = {name for path, piece in kept if not path.is_relative_to(PACKAGE) for name in piece.calls}
        called.discard("exhibits")
        needed = {p for p in skipped if (p.defines in (called if p.owner else used) if p.defines else p.owner in built)}
        if not needed:
            return skipped
        skipped -= needed


def code_of(*roots: Path) -> Code:
    importable = _reached(roots, set())[0]
    skipped = _describing(importable)
    modules, others = _reached(roots, skipped)
    texts = {path: "\n".join(p.text for p in _pieces(source(path)) if p not in skipped) for path in modules}
    files = {path: hashlib.sha256(text.encode()).hexdigest()[:16] for path, text in texts.items() if text}
    files |= {path: file_digest(path)[:16] for path in others}
    shares = sorted(f"{path.name} {share}" for path, share in files.items())
    return Code(hashlib.sha256(os.fsencode("\n".join(shares))).hexdigest()[:16], files, frozenset(importable))


def files_of(cls: type) -> list[Path]:
    """The files that define a class and its bases, libraries apart."""
    names = (getattr(sys.modules.get(base.__module__), "__file__", None) for base in cls.__mro__)
    paths = (Path(name).resolve() for name in names if name)
    return [path for path in paths if is_own(path) or path.is_relative_to(PACKAGE)]
