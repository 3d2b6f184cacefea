"""The code behind a results folder: each digest's source and git commit, and the files that a user's code reads."""

import ast
import glob
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import unified_diff
from itertools import product
from pathlib import Path

from harness.errors import HarnessError
from harness.files import write_atomically
from harness.plugins import loading
from harness.plugins.code import Code
from harness.runs.job import Job, digest
from harness.runs.store import Store

MOST_SIDE_FILES = 4  # code that reads more is reading a dataset, whose whole folder then counts
WRITING_MODES = ("w", "a", "x", "wb", "ab", "xb")


def shown_name(path: Path) -> str:
    """A file's name within its project, which tells nothing of the machine."""
    if path.is_relative_to(loading.PACKAGE):
        return path.relative_to(loading.PACKAGE.parent).as_posix()
    return path.name if path.parent == Path.cwd() else "/".join(path.parts[-2:])


def _git_commit(folder: Path) -> str:
    with suppress(OSError):
        command = ["git", "rev-parse", "--verify", "-q", "HEAD"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
    return ""


def keep_code(store: Store, code: Code) -> None:
    """Stores the source behind a digest. Files that are not Python may hold secrets, so only their digests are kept."""
    if (listing := store.folder / "code" / f"{code.digest}.json").exists():
        return
    files = {}
    for path, share in code.files.items():
        files[shown_name(path)] = entry = {"digest": share}
        if path.suffix == ".py":
            entry["source"] = f"sources/{hashlib.sha256(loading.source(path)).hexdigest()[:16]}.txt"
            if not (copy := listing.parent / entry["source"]).exists():
                write_atomically(copy, loading.source(path))
    commit = _git_commit(next(iter(code.files)).parent)
    write_atomically(listing, json.dumps({"commit": commit, "files": files}, indent=1).encode())


def changed_files(store: Store, earlier: str, code: Code) -> set[str] | None:
    """The names of the files that differ from those of an earlier digest. None if that was never stored."""
    try:
        stored = json.loads((store.folder / "code" / f"{earlier}.json").read_bytes())["files"]
        before = {(Path(name).name, entry["digest"]): name for name, entry in stored.items()}
    except (OSError, ValueError, KeyError):
        return None
    now = {(path.name, share): shown_name(path) for path, share in code.files.items()}
    gone = {name for (base, _), name in before.items() if base not in {path.name for path in code.files}}
    return gone | {name for key, name in now.items() if key not in before}


def _stored_files(store: Store, job: Job) -> tuple[dict[str, str], set[str]]:
    """The text of each of a job's files, or its digest where it is not Python; and the git commits."""
    files, commits = {}, set()
    for code in job.code.values():
        if not (path := store.folder / "code" / f"{Path(code).name}.json").exists():
            raise HarnessError(
                f"{store.folder} does not hold the code of {job.id}, as results of format 1 did not keep it."
            )
        listing = json.loads(path.read_bytes())
        commits.add(listing["commit"] or "none")
        for name, entry in listing["files"].items():
            copy = path.parent / "sources" / Path(entry.get("source", "absent")).name
            files[name] = copy.read_text(errors="replace") if copy.exists() else f"# digest {entry['digest']}\n"
    return files, commits


def source(job: str, other: str | None = None, results: str | Path = "results") -> str:
    """The plug-ins and the user's files behind a job or a row's `group`; with `other`, the diff of all their code.

    For a job that was kept across edits, it is the diff from the code that really ran.
    """
    store = Store(Path(results).expanduser())
    records = store.records()
    named = [store.named(start, records)[0] for start in filter(None, (job, other))]
    jobs = [record.job for record in named]
    if not other and named[0].accepted_from:  # kept across edits: diff from the code that really ran
        jobs.insert(0, jobs[0].replace(**named[0].accepted_from[0].model_dump()))
    sources, commits = zip(*(_stored_files(store, each) for each in jobs), strict=True)
    lines = [f"# {j.id} {j.title}, git commit {', '.join(sorted(c))}\n" for j, c in zip(jobs, commits, strict=True)]
    old, new = sources[0], sources[-1]
    if len(jobs) == 1:
        return "".join(lines + [f"\n# {name}\n{text}" for name, text in old.items() if not name.startswith("harness/")])
    for name in sorted(old.keys() | new.keys()):
        before, after = (files.get(name, "").splitlines(keepends=True) for files in (old, new))
        lines += unified_diff(before, after, f"a/{name}", f"b/{name}")
    return "".join(lines)


def recall_side_files(store: Store) -> int:
    """Tells `loading` which files earlier jobs were seen to read, and gives their number."""
    notes = sorted((store.folder / "code" / "reads").glob("*.json"))
    for note in notes:
        with suppress(ValueError):
            reader, path = ((store.folder.resolve() / name).resolve() for name in json.loads(note.read_bytes()))
            loading.note_side_file(reader, path)
    return len(notes)


def _file_patterns(node: ast.AST) -> Iterator[str]:
    """The strings in some code that may name a file which it reads. An f-string's fields match anything."""
    if isinstance(node, ast.Call) and any(
        getattr(each, "value", None) in WRITING_MODES for each in (*node.args, *(k.value for k in node.keywords))
    ):
        return
    if isinstance(node, ast.Constant | ast.JoinedStr):
        parts = getattr(node, "values", [node])
        text = "".join(glob.escape(str(part.value)) if isinstance(part, ast.Constant) else "*" for part in parts)
        yield from re.findall(r"\A[^\n]{0,200}\.(?!py\Z)[a-zA-Z]\w{0,11}\Z", text)
    else:
        yield from (pattern for child in ast.iter_child_nodes(node) for pattern in _file_patterns(child))


def note_named_files(store: Store, readers: Iterable[Path]) -> None:
    """Notes each file that some code names as one that it reads, since an accepted job is not watched running."""
    for reader in readers:
        patterns = set(_file_patterns(ast.parse(loading.source(reader))))
        for pattern, folder in product(patterns, (*reader.parents[:2], Path.cwd())):
            for path in ((folder / name).resolve() for name in glob.glob(pattern, root_dir=folder)):  # noqa: PTH207  it may be absolute
                if path.is_file() and path not in loading.side_files.get(reader, ()):
                    note_side_file(store, reader, path)


def note_side_file(store: Store, reader: Path, path: Path) -> None:
    if len(known := loading.side_files.get(reader, ())) >= MOST_SIDE_FILES:
        nearest = max((Path(os.path.commonpath([path, other])) for other in known), key=lambda each: len(each.parts))
        path = path if nearest in (*reader.parents, *store.folder.resolve().parents) else nearest
    names = [os.path.relpath(each, store.folder.resolve()) for each in (reader, path)]
    write_atomically(store.folder / "code" / "reads" / f"{digest(names)}.json", json.dumps(names).encode())
