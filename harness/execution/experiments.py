"""An experiment as a TOML file, whose keys are those of `harness.run` and whose paths are relative to the file."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import tomli_w

from harness.data.catalog import BENCHMARKS, data_folder
from harness.errors import HarnessError, unknown
from harness.execution.datasets import is_demo
from harness.execution.plan import Plan
from harness.execution.request import Request, listed, methods_and_protocols, plugins
from harness.plugins.discovery import KINDS
from harness.plugins.loading import BUILT_IN
from harness.plugins.published import reading

PATHS, DATASETS = ("checkpoint", "data", "results"), ("dataset", "pretrain_data")
KEYS = {
    each.name: each.metadata.get("typed", list) for each in fields(Request) if each.name not in ("config", "encoder")
}


def _is_path(key: str, value: Any) -> bool:
    if key in DATASETS:
        return not (value in BENCHMARKS or is_demo(value))
    return key in PATHS or (key in KINDS and str(value).endswith(".py"))


def _with_dotted_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Flattens a table, as TOML reads `backbone.k = 40` as a table inside it."""
    plain = {key: value for key, value in table.items() if "." in key or not isinstance(value, dict)}
    return plain | {
        f"{owner}.{key}": table[owner][key] for owner in table if owner not in plain for key in table[owner]
    }


def _owners(options: dict[str, Any]) -> set[str]:
    methods, protocols = methods_and_protocols(options.get("method"), options.get("protocol"))
    return {plugin.name for plugin in methods + protocols}


def with_config(options: dict[str, Any]) -> dict[str, Any]:
    """The options, filled in from the file that `config` names. Those that were given directly win.

    If they leave out one of the file's methods or protocols, its settings are dropped too.
    """
    if not (path := Path(options["config"]).expanduser()).is_file():
        raise HarnessError(f"There is no file at {path}.")
    found: dict[str, Any] = {}
    with reading(path) as content:
        for key, value in content.items():
            if key not in KEYS:
                raise unknown(f"key in {path}:", key, KEYS)
            if (KEYS[key] in (bool, dict) or isinstance(value, bool | dict)) and type(value) is not KEYS[key]:
                raise HarnessError(f"Fix {path}: {key} cannot be {value!r}.")
            if key in (*PATHS, *DATASETS, *KINDS):
                items = [value] if key in PATHS else listed(value)
                items = [
                    Path(os.path.normpath(path.parent / Path(v).expanduser())) if _is_path(key, v) else v for v in items
                ]
                value = items[0] if len(items) == 1 else items
            found[key] = _with_dotted_keys(value) if isinstance(value, dict) else value
    given = {*options.get("settings", ()), *options.get("grid", ())}
    left_out = _owners(found) - _owners(found | options)
    for name in ("settings", "grid", "sbatch"):
        kept = {
            key: value
            for key, value in found.get(name, {}).items()
            if key not in given and key.rpartition(".")[0] not in left_out
        }
        options = options | {name: kept | dict(options.get(name, {}))}
    return found | {name: value for name, value in options.items() if name != "config"}


def as_config(plan: Plan, folder: Path) -> str | None:
    """A `--config` file that repeats the command from `folder`. None if the command holds Python objects."""
    request, job = plan.request, next(iter(plan.jobs.values()))
    if request.holds_objects:
        return None
    options = {key: value for key, value in request.given().items() if key not in ("accept_edits", "detach")}
    options.update(preset=plan.preset, seeds=job.inputs.seeds, precision=job.precision, results=request.results)
    options |= {"data": data} if (data := data_folder(request.data)) else {}
    for kind in (kind for kind in ("method", "protocol") if kind in options):
        chosen = plugins(kind, options[kind])
        options[kind] = [p.name if p.module_name or p.path.parent == BUILT_IN[kind] else p.path for p in chosen]
    for key in options.keys() & {*PATHS, *DATASETS, *KINDS}:
        items = [os.path.relpath(Path(v).expanduser(), folder) if _is_path(key, v) else v for v in listed(options[key])]
        options[key] = items[0] if len(items) == 1 else items
    if request.grid:
        options["grid"] = {key: axis if isinstance(axis, str) else list(axis) for key, axis in request.grid.items()}
    try:
        return tomli_w.dumps(options)
    except TypeError:  # a setting's value that TOML cannot spell, such as None
        return None
