"""Tells runs apart: short labels made of what differs between them, and a colour for each method."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from harness.plugins.discovery import BUILT_IN, name_of
from harness.runs.job import Job
from harness.settings import spelt

if TYPE_CHECKING:
    from harness.report.aggregates import Group

Facets = dict[str, str]  # how each property would read in a label, by the property's name
Label = tuple[str, ...]

SUPERSEDED = "superseded"
GREY = "#6f6f6f"
# Okabe and Ito's colours without the yellow, then Paul Tol's: apart under every common colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#332288", "#882255", "#999933")
METHOD_COLOURS = (*PALETTE, "#aa4499", "#117733", "#cc6677", "#44aa99")


def method_colours(jobs: Iterable[Job]) -> dict[str, str]:
    """Each method's colour: grey for a control, and otherwise chosen by its name, unless another has taken it."""
    built_in = sorted(name_of(path) for path in BUILT_IN["method"].glob("[!_]*.py"))
    is_control, colours = {job.method: job.control for job in jobs}, dict[str, str]()
    for name in sorted(is_control, key=lambda name: (name not in built_in, name)):
        spare = len(built_in) + zlib.crc32(name.encode()) % max(1, len(METHOD_COLOURS) - len(built_in))
        start = built_in.index(name) if name in built_in else spare
        choices = METHOD_COLOURS[start:] + METHOD_COLOURS[:start]
        colours[name] = GREY if is_control[name] else min(choices, key=list(colours.values()).count)
    return colours


def setting_labels(values: Mapping[str, Any], prefix: str = "") -> Facets:
    return {f"{prefix}{key}": f"{prefix}{key}={spelt(value)}" for key, value in sorted(values.items())}


def sizes(job: Job) -> dict[str, Any]:
    """The backbone's sizes, without rates and switches such as dropout, which are each method's own to choose."""
    return {key: value for key, value in job.settings["backbone"].items() if not isinstance(value, float | bool)}


def versions(job: Job) -> Facets:
    """A job's data fingerprints, code digests and precision, as they read in a label."""
    digests = {f"{role} data": value for role, value in job.fingerprints.items()}
    digests |= {f"{part} code": value for part, value in job.code.items()}
    short = {
        name: f"{name} {value[:8] if re.fullmatch('[0-9a-f]+', value) else value}" for name, value in digests.items()
    }
    return short | {"precision": job.precision}


class Labeller[Key: Hashable]:
    """Builds the shortest labels that tell things apart. Two clash only if they share a place, such as a column."""

    def __init__(self, places: Mapping[Key, Collection[Hashable]]) -> None:
        self.places = places
        self.labels: dict[Key, Label] = dict.fromkeys(places, ())

    def _extend(self, keys: Iterable[Key], describe: Callable[[Key], Facets], rivals: list[list[Key]]) -> None:
        names = set()
        for pairs in ([set(describe(key).items()) for key in own] for own in rivals):
            names |= {name for name, _ in set.union(*pairs) - set.intersection(*pairs)}
        for key in keys if names else ():
            self.labels[key] += tuple(text for name, text in describe(key).items() if name in names)

    def state(self, describe: Callable[[Key], Facets]) -> None:
        """Adds each facet that differs between any two things, even if their labels do not clash."""
        self._extend(self.places, describe, [list(self.places)])

    def separate(self, describe: Callable[[Key], Facets], everyone: bool = False) -> None:
        """Adds the facets that tell clashing things apart. Adding them for `everyone` keeps each run on one row."""
        by_cell = defaultdict(list)
        for key, label in self.labels.items():
            for place in self.places[key]:
                by_cell[label, place].append(key)
        clashes = [keys for keys in by_cell.values() if len(keys) > 1]
        self._extend(self.places if everyone else {key for keys in clashes for key in keys}, describe, clashes)


def variant_labels(places: Mapping["Group", Collection[Hashable]]) -> dict["Group", Label]:
    """A label for each group of one method, backbone, preset and protocol; empty where none is needed."""

    def settings(group: "Group") -> Facets:
        parts = group.job.settings.items()
        return {key: text for part, values in parts for key, text in setting_labels(values, f"{part}.").items()}

    labeller = Labeller(places)
    for group in places:
        like = group.job.control_of
        labeller.labels[group] = (f"like {like}",) * bool(like) + (SUPERSEDED,) * group.superseded
    labeller.state(lambda group: {} if group.job.control else {"set": f"pretrained on {group.job.pretrain_data}"})
    labeller.state(lambda group: setting_labels(group.job.overrides))
    # A control takes its BatchNorm statistics from whichever set is scored, and stays one row.
    labeller.separate(lambda group: {"set": f"statistics of {group.job.pretrain_data}"})
    labeller.separate(lambda group: versions(group.job), everyone=True)
    labeller.separate(settings)
    labeller.separate(lambda group: {"machine": group.job.machine or group.hardware})
    labeller.separate(lambda group: {"group": f"group {group.job.group}"})
    return labeller.labels
