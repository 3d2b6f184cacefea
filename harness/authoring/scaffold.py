"""Writes the first version of a new method."""

import re
from pathlib import Path

from harness.errors import HarnessError
from harness.plugins.discovery import discover


def new_method(name: str) -> Path:
    """Writes a small method that already trains under ./methods, and returns its path. No file is ever replaced."""
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 60 or name == "all":
        raise HarnessError(
            f"{name!r} cannot name a method. Start with a letter, use only a-z, 0-9 and -, and avoid `all`."
        )
    name = name.replace("_", "-")
    if taken := discover("method").get(name):
        raise HarnessError(f"There is already a method named {name}: {taken.path}.")
    path = Path("methods") / f"{name.replace('-', '_')}.py"
    class_name = name.title().replace("-", "")
    source = Path(__file__).with_name("template.py").read_text(encoding="utf-8")
    if class_name in ("F", "None", "True", "False", "Tensor", "Backbone", "Method", "Preset", "Training"):
        class_name = f"My{class_name}"
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(source.replace("my-idea", name).replace("MyIdea", class_name))
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}.") from error
    return path
