"""The sentences that captions share. Each is empty where it has nothing to say."""

from collections.abc import Iterable, Mapping, Sequence

from harness.report.aggregates import PRETRAINING_RUNS, Group
from harness.report.figures.study import Chosen, Sample, place
from harness.report.variants import setting_labels
from harness.report.words import counted, grouped, unique
from harness.words import name_a_few


def _which(some: set[Group], labels: Mapping[Group, str]) -> str:
    """The shortest description that fits these groups and no others."""
    for describe in (lambda each: each.job.setting, labels.__getitem__):
        names = [describe(each) for each in labels if each in some]
        if all(names) and some == {each for each in labels if describe(each) in names}:
            return name_a_few(names)
    return name_a_few(f"{label} on {' '.join(place(each)).strip()}" for each, label in labels.items() if each in some)


def spread(marks: str, samples: Sequence[Sample], labels: Mapping[Group, str]) -> str:
    """The sentence on n, such as `Bars show the mean ± sd; n = 10 seeds (7/10 seeds for point-jem).`"""
    counts = grouped((each for each in samples if each.n), lambda each: each.group.count(each.n))
    if not counts:
        return ""
    usual = max(counts, key=lambda count: (len(counts[count]), counts[count][0].n))
    shown = {each.group: labels[each.group] for each in samples}
    others = [f"{n} for {_which({each.group for each in own}, shown)}" for n, own in counts.items() if n != usual]
    averaged = any(each.spread == PRETRAINING_RUNS and each.job.protocol for each in shown)
    start = f"{marks} show the mean ± sd;" if marks and any(each.n > 1 for each in samples) else "Here"
    exceptions = f" ({name_a_few(others, separator='; ')})" if others else ""
    return f"{start} n = {usual}{exceptions}." + " A pretraining run counts once, as the mean of its seeds." * averaged


def by_label(facts: Iterable[tuple[str, str]], labels: Iterable[str]) -> str:
    """The facts of (label, fact) pairs as a phrase. Labels are named only where a fact does not hold for all."""
    everyone = set(labels)
    holders = {fact: [label for label, _ in own] for fact, own in grouped(facts, lambda pair: pair[1]).items()}
    return "; ".join(
        fact if set(some) == everyone else f"{fact} [{name_a_few(some)}]" for fact, some in holders.items()
    )


def conditions(chosen: Chosen) -> list[str]:
    """What the labels do not say of the runs, and what the figure lacks."""
    labels = chosen.labels
    backbones = unique(each.job.backbone for each in labels)
    trained = {each: label for each, label in labels.items() if not each.job.control}
    data = by_label(((label, each.job.pretrain_data) for each, label in trained.items()), trained.values())
    changed = [(label, text) for each, label in labels.items() for text in setting_labels(each.job.overrides).values()]
    unsaid = by_label((pair for pair in changed if pair[1] not in pair[0]), labels.values())
    warned = by_label(((label, text) for each, label in labels.items() for text in each.cautions), labels.values())
    failed = sum(each.failed_jobs for each in labels)
    return [
        f"Backbone: {backbones[0]}." * (len(backbones) == 1),
        f"Pretrained on {data}." * bool(data),
        f"Changed settings: {unsaid}." * bool(unsaid),
        f"Note: {warned}." * bool(warned),
        f"Left out: {counted(failed, 'failed jobs')}." * bool(failed),
        not_shown(chosen.left_out, "further runs"),
    ]


def not_shown(count: int, plural: str) -> str:
    return f"Not shown, for lack of room: {counted(count, plural)}." * (count > 0)
