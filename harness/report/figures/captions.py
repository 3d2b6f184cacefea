"""The sentences that captions share. Each is empty where it has nothing to say."""

from collections.abc import Iterable, Mapping, Sequence

from harness.report.aggregates import PRETRAINING_RUNS
from harness.report.figures.series import Chosen, Sample, Series, grouped
from harness.report.variants import assignments
from harness.report.words import counted, unique

MOST_LISTED = 6


def some_of(items: Iterable[str], separator: str = ", ") -> str:
    items = unique(items)
    more = [f"and {len(items) - MOST_LISTED} more"] if len(items) > MOST_LISTED else []
    return separator.join(items[:MOST_LISTED] + more)


def _count(sample: Sample) -> str:
    series = sample.series
    if series.over_pretrainings or not series.job.protocol:
        planned, unit = len({record.job.pretrain_seed for record in series.records}), PRETRAINING_RUNS
    else:
        planned, unit = max(record.job.planned_seeds for record in series.records), series.job.spread
    return counted(sample.n, unit) if sample.n >= planned else f"{sample.n} of {counted(planned, unit)}"


def _which(some: set[Series], labels: Mapping[Series, str]) -> str:
    """By the shortest description that fits these series and no others."""
    for describe in (lambda each: each.job.setting, labels.__getitem__):
        names = [describe(each) for each in labels if each in some]
        if all(names) and some == {each for each in labels if describe(each) in names}:
            return some_of(names)
    return some_of(f"{label} on {' '.join(each.place).strip()}" for each, label in labels.items() if each in some)


def sizes(samples: Sequence[Sample], labels: Mapping[Series, str]) -> str:
    """Such as `n = 10 seeds (7 of 10 seeds for point-jem).`"""
    counts = grouped((sample for sample in samples if sample.n), _count)
    if not counts:
        return ""
    usual = max(counts, key=lambda count: (len(counts[count]), counts[count][0].n))
    shown = {sample.series for sample in samples}
    labels = {each: label for each, label in labels.items() if each in shown}
    others = [
        f"{count} for {_which({sample.series for sample in members}, labels)}"
        for count, members in counts.items()
        if count != usual
    ]
    averaged = any(each.over_pretrainings and each.job.protocol for each in shown)
    exceptions = f" ({some_of(others, '; ')})" if others else ""
    return f"n = {usual}{exceptions}." + " A pretraining run counts once, as the mean of its seeds." * averaged


def spread(marks: str, samples: Sequence[Sample], labels: Mapping[Series, str]) -> str:
    """`marks` show the standard deviation, where there is one."""
    several = any(sample.n > 1 for sample in samples)
    return (
        f"{marks} show the mean ± sd; {sizes(samples, labels)}"
        if several
        else f"Here {sizes(samples, labels)}" * bool(samples)
    )


def by_label(facts: Iterable[tuple[str, str]], labels: Iterable[str]) -> str:
    """Each (label, fact), with the labels named only where a fact does not hold for all."""
    everyone, holders = set(labels), dict[str, list[str]]()
    for label, fact in facts:
        holders.setdefault(fact, []).append(label)
    said = (fact if set(some) == everyone else f"{fact} [{some_of(some)}]" for fact, some in holders.items())
    return "; ".join(said)


def conditions(chosen: Chosen) -> list[str]:
    """What the labels do not say of the runs, and what the figure lacks."""
    labels = chosen.labels
    backbones = unique(each.job.backbone for each in labels)
    trained = {each: label for each, label in labels.items() if each.pretrain_data}
    data = by_label(((label, each.pretrain_data) for each, label in trained.items()), trained.values())
    changed = [(label, text) for each, label in labels.items() for text in assignments(each.job.overrides).values()]
    unsaid = by_label((pair for pair in changed if pair[1] not in pair[0]), labels.values())
    failed = sum(len(each.records) - len(each.finished) for each in labels)
    return [
        f"Backbone: {backbones[0]}." * (len(backbones) == 1),
        f"Pretrained on {data}." * bool(data),
        f"Changed settings: {unsaid}." * bool(unsaid),
        f"Left out: {counted(failed, 'failed jobs')}." * bool(failed),
        not_shown(chosen.left_out, "further runs"),
    ]


def not_shown(count: int, plural: str) -> str:
    return f"Not shown, for lack of room: {counted(count, plural)}." * (count > 0)
