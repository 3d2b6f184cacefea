"""Routes each `--set` key to its owner: `KEY` or `METHOD.KEY` to methods, `backbone.KEY`, and `PROTOCOL.KEY`."""

from collections.abc import Iterable, Mapping
from typing import Any

from harness.errors import HarnessError, unknown
from harness.settings import Settings


class Overrides:
    """A run's `--set` values by owner. A key need suit only one of its methods or backbones, so they can be mixed."""

    def __init__(self, values: Mapping[str, Any], owners: Iterable[str]) -> None:
        self.values: dict[str, dict[str, Any]] = {owner: {} for owner in ("", "backbone", *owners)}
        self.offered: dict[str, dict[str, None]] = {}
        for key, value in values.items():
            owner, _, name = key.rpartition(".")
            if owner not in self.values:
                prefixes = ", ".join(f"{owner}." for owner in self.values if owner)
                raise HarnessError(
                    f"Setting {key!r} belongs to nothing in this run. Use no prefix, or one of: {prefixes}"
                )
            self.values[owner][name] = value

    def apply[S: Settings](self, settings: S, *owners: str, start: S | None = None) -> tuple[S, dict[str, Any]]:
        """Applies these owners' values, of which later owners' win. Returns the settings and what differs, by key.

        With `start`, the values are applied to it, but differences are still taken from `settings`.
        """
        fields = type(settings).model_fields
        changes: dict[str, Any] = {}
        for owner in owners:
            self.offered.setdefault(owner, {}).update(dict.fromkeys(fields))
            changes |= {name: value for name, value in self.values[owner].items() if name in fields}
        prefix = f"{owners[0]}." if owners[0] else ""
        changed = (start or settings).override(changes, prefix)
        before, after = settings.model_dump(mode="json"), changed.model_dump(mode="json")
        differing = [name for name in sorted(after) if after[name] != before[name]]
        named = [
            name for name in differing if name in changes or (start and getattr(start, name) != getattr(settings, name))
        ]
        return changed, {prefix + name: after[name] for name in named or differing}  # omits derived values

    def check_all_known(self) -> None:
        for owner, names in self.offered.items():
            prefix = f"{owner}." if owner else ""
            for name in self.values[owner].keys() - names.keys():
                raise unknown("setting", prefix + name, (prefix + known for known in names))
