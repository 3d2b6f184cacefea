import io
import re
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread
from pydantic import TypeAdapter

from harness.exhibits import Cloud, Clouds, Exhibit, Heatmap, Scatter
from harness.report import figures
from harness.report.aggregates import pool
from harness.report.figures import draw, plot, spheres, text
from harness.report.figures.canvas import paper_style
from harness.report.loading import load
from harness.report.variants import GREY, PALETTE
from harness.runs.records import arrays_path
from harness.runs.store import Store
from tests.report.made_up import record, save, seeds

CLASSES = [f"class {number}" for number in range(40)]
AWKWARD = ["_my_$x^$ & <b>\\alpha", "点云", "W" * 100]


@pytest.fixture
def plots(tmp_path, monkeypatch):
    """Figures by name, of the kinds that are named or else of all."""
    kinds = figures.KINDS

    def of(records, *only, warned="error"):
        monkeypatch.setattr(figures, "KINDS", [getattr(figures, name) for name in only] or kinds)
        with warnings.catch_warnings(action=warned):
            return {each.name: each for each in plot(load([save(tmp_path, records)]).records)}

    return of


def having(made, **outcome):
    for name, value in outcome.items():
        setattr(made if name == "timed_on" else made.outcome, name, value)
    return made


def pretraining(seconds=10.0, probe=(50.0, 70.0), terms=None, **job):
    curves = {"loss": [4.0, 3.0, 2.0, 1.0], **(terms or {}), "seconds": [seconds] * 4, "monitor/epoch": [2, 4]}
    curves |= {"monitor/probe_accuracy": list(probe), "monitor/effective_rank": [9, 8], "monitor/seconds": [99, 99]}
    made = record({}, protocol=None, dataset="shapenet55", settings={"method": {}}, **job)
    return having(made, curves=curves, timed_on=made.hardware)


def tuned(curve, setting="no-voting", **job):
    scores = {(setting, "accuracy", "best"): max(curve), (setting, "accuracy", "last"): curve[-1]}
    made = record(scores, **{"protocol": "finetune", "setting": setting} | job)
    return having(made, curves={"seconds": [1.0] * len(curve), f"test/{setting}": curve})


def classified(labels, predicted, names, **job):
    made = record(100 * np.mean(np.equal(labels, predicted)), **job)
    return having(made, per_shape={"labels": labels, "svm/last": predicted}, class_names=names)


def showing(exhibit, **job):
    return having(record(**job), exhibits={"shown": exhibit})


def marks(ax, gid):
    return [line for line in ax.lines if line.get_gid() == gid]


def line(ax, label):
    [found] = [each for each in ax.lines if each.get_label() == label]
    return found


def rows(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def legend(figure):
    return [entry.get_text() for entry in figure.legends[0].get_texts()]


def test_each_seed_is_a_dot_and_the_paper_lies_under_its_own_reading(plots):
    runs = [tuned([92.0 + seed, 90.0 + seed], seed=seed, planned_seeds=3) for seed in range(3)]
    drawn = plots(runs, "scores")["scores_finetune_paper"]
    [ax] = drawn.figure.axes
    [last], [best], [paper] = (marks(ax, gid) for gid in ("last", "best", "paper"))
    assert (list(last.get_xdata()), list(best.get_xdata())) == ([90, 91, 92], [92, 93, 94])
    assert sorted(list(bar.get_xdata()) for bar in marks(ax, "sd")) == [[90, 92], [92, 94]]
    assert list(paper.get_xdata()) == [93.8]
    assert ax.yaxis_inverted() and last.get_ydata().mean() < best.get_ydata().mean() < paper.get_ydata()[0]
    assert paper.get_markerfacecolor() == "white"
    assert "n = 3 seeds" in drawn.caption and "3 seeds (paper: 10 seeds)" in drawn.caption
    assert drawn.protocol == "finetune"


def test_presets_stay_apart_and_generated_shapes_get_no_published_figure(plots):
    small = seeds([80.0], preset="small", differences=["small preset"])
    drawn = plots([*small, *seeds([70.0], preset="demo"), *seeds([60.0], pretrain_data="demo-pretrain")], "scores")
    found = {
        name.removeprefix("scores_linear-probe_"): [x for dot in each.figure.axes[0].lines for x in dot.get_xdata()]
        for name, each in drawn.items()
    }
    assert found == {"demo": [70], "paper_demo": [60], "small": pytest.approx([80, 93.5, 93.9, 93.7])}
    assert "differ from the paper's: small preset" in drawn["scores_linear-probe_small"].caption


def test_with_several_pretrainings_each_counts_once(plots):
    runs = [*seeds([80.0, 82.0]), *seeds([90.0, 94.0], pretrain_seed=1)]
    [drawn] = plots(runs, "scores").values()
    assert list(marks(drawn.figure.axes[0], "last")[0].get_xdata()) == [81, 92]
    assert "n = 2 pretraining runs" in drawn.caption


def test_failures_are_counted_and_their_rows_shown_only_on_request(tmp_path):
    runs = [*seeds([90.0, 91.0], planned_seeds=3), record(seed=2, planned_seeds=3, error="No memory.")]
    records = load([save(tmp_path, [*runs, record(method="mine", error="Diverged.")])]).records
    assert rows(plot(records)[0].figure) == ["point-jepa"]
    with paper_style():
        [drawn] = figures._plots(pool(records, failed_rows=True))
    assert rows(drawn.figure) == ["mine", "point-jepa"]
    assert [(each.get_text(), each.get_position()[1]) for each in drawn.figure.axes[0].texts] == [("failed", 0)]
    assert "2/3 seeds" in drawn.caption and "2 failed jobs" in drawn.caption


def test_a_few_variants_get_rows_and_a_sweep_gives_way_to_its_plain_run(plots):
    sweep = [record(50.0 + depth, overrides={"depth": depth}) for depth in range(40)]
    [few] = plots([record(), *sweep[:2]], "scores").values()
    assert rows(few.figure) == ["point-jepa", "point-jepa, depth=0", "point-jepa, depth=1"]
    assert [round(each.get_ydata()[0]) for each in marks(few.figure.axes[0], "paper")] == [0]
    [many] = plots(sweep, "scores").values()
    assert [list(each.get_xdata()) for each in marks(many.figure.axes[0], "last")] == [[90]]
    assert "40 further runs" in many.caption


def test_a_method_keeps_its_colour_whatever_else_ran(plots):
    def colours(records):
        [drawn] = plots(records, "scores").values()
        dots = sorted(marks(drawn.figure.axes[0], "last"), key=lambda each: each.get_ydata()[0])
        return dict(zip(rows(drawn.figure), (each.get_color() for each in dots), strict=True))

    alone = colours([record()])
    together = colours([record(method=name) for name in ("a", "b", "point-jem", "untrained")])
    assert together["point-jepa"] == alone["point-jepa"] and together["untrained"] == GREY
    assert len(set(together.values())) == 5


def test_time_keeps_hardware_apart_and_held_out_from_test_accuracy(plots):
    here, there = pretraining(hardware="A"), pretraining(3600.0, method="mine", hardware="B")
    moved = having(pretraining(method="moved", hardware="A"), timed_on="")
    scores = [*seeds([88.0, 90.0], parent=here.job.id, hardware="B"), record(60.0, method="untrained")]
    first, second = plots([here, there, moved, *scores], "timing").values()
    held_out, test = first.figure.axes
    assert (held_out.get_ylabel(), test.get_ylabel()) == ("held-out accuracy (%)", "test accuracy (%)")
    assert line(held_out, "point-jepa").get_xydata().tolist() == [[20, 50], [40, 70]]
    assert line(test, "point-jepa").get_xydata().tolist() == [[40, 89]]
    assert list(line(test, "untrained").get_ydata()) == [60, 60]
    assert legend(first.figure) == ["point-jepa", "untrained"] and "alone: 1 pretraining run" in first.caption
    [ax] = second.figure.axes
    assert (ax.get_xlabel(), list(line(ax, "mine").get_xdata())) == ("pretraining time (h)", [2, 4])


def test_runs_without_a_time_take_no_room_from_those_with_one(plots):
    untimed = [having(pretraining(method=f"a{index}"), timed_on="") for index in range(20)]
    [drawn] = plots(
        [*untimed, pretraining(method="m"), pretraining(method="m", overrides={"lr": 1})], "timing"
    ).values()
    assert legend(drawn.figure) == ["m", "m, lr=1"]
    assert "alone: 20 pretraining runs" in drawn.caption and "lack of room" not in drawn.caption


def test_pretraining_has_a_panel_for_each_reading_and_term(plots):
    terms = {"spread $": [0.1, 0.2, 0.3, 0.4]}
    runs = [
        pretraining(probe=probe, terms=terms, pretrain_seed=seed) for seed, probe in enumerate([(40, 60), (60, 80)])
    ]
    [drawn] = plots(runs, "pretraining").values()
    curves = {ax.get_ylabel(): list(line(ax, "point-jepa").get_ydata()) for ax in drawn.figure.axes}
    assert curves == {"held-out accuracy (%)": [50, 70], "dimensions": [9, 8], "loss": [4, 3, 2, 1], **terms}
    assert drawn.protocol is None and "n = 2 pretraining runs" in drawn.caption


def test_fine_tuning_stands_against_scratch_on_each_dataset_and_voting_is_no_training(plots):
    runs = [tuned([70.0 + 2 * seed, 80.0 + 4 * seed], seed=seed) for seed in range(2)]
    runs += [tuned([20.0, 50.0], method="untrained"), tuned([1.0, 2.0], dataset="scans")]
    voting = having(tuned([90.0, 91.0], "voting"), curves={"test/voting": [90.0, 91.0]})
    [drawn] = plots([*runs, voting], "tuning").values()
    objects, scans = drawn.figure.axes
    assert (objects.get_title(), scans.get_title()) == ("modelnet40, no-voting", "scans, no-voting")
    assert line(objects, "point-jepa").get_xydata().tolist() == [[1, 71], [2, 82]]
    assert objects.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(82 + np.std([80, 84], ddof=1))
    assert list(line(objects, "untrained").get_ydata()) == [20, 50]
    assert list(line(scans, "point-jepa").get_ydata()) == [1, 2]
    assert "from scratch" in drawn.title


@pytest.mark.parametrize(("steps", "label", "places"), [(0, "epoch", [1, 2]), (600, "training done (%)", [50, 100])])
def test_a_run_in_steps_is_not_drawn_against_epochs(plots, steps, label, places):
    [drawn] = plots([tuned([70.0, 80.0], settings={"protocol": {"steps": steps}})], "tuning").values()
    [ax] = drawn.figure.axes
    assert (ax.get_xlabel(), list(line(ax, "point-jepa").get_xdata())) == (label, places)


def test_among_many_runs_the_one_under_the_controls_recipe_stands_against_it(plots):
    thawed = {"settings": {"protocol": {"frozen": 0}}}
    runs = [tuned([1.0, 2.0], method=name, settings={"protocol": {"frozen": 0.75}}) for name in "abcdefgh"]
    runs += [tuned([1.0, 9.0], method=name, overrides={"finetune.frozen": 0}, **thawed) for name in "abcdefgh"]
    [drawn] = plots([*runs, tuned([1.0, 5.0], method="untrained", **thawed)], "tuning").values()
    assert [each.get_ydata()[-1] for each in drawn.figure.axes[0].lines] == [9] * 8 + [5]


def test_every_built_in_method_and_one_more_leave_room_for_training_from_scratch(plots):
    runs = [tuned([1.0, 9.0], method=name) for name in "abcdefghi"]
    [drawn] = plots([*runs, tuned([1.0, 5.0], method="untrained")], "tuning").values()
    assert legend(drawn.figure) == [*"abcdefghi", "untrained"]


def test_any_protocol_with_percent_settings_gets_a_line_of_its_last_epochs(plots):
    runs = [tuned([99.0, 50.0 + share], f"{share:g}%", protocol="mine") for share in (10, 0.5, 5)]
    drawn = plots(runs)
    assert list(drawn) == ["scores_mine_paper", "fractions_mine_paper"]
    points = line(drawn["fractions_mine_paper"].figure.axes[0], "point-jepa").get_xydata()
    assert points.tolist() == [[0.5, 50.5], [5, 55], [10, 60]]


def test_confusion_is_the_share_of_each_true_class_over_seeds(plots):
    labels, names = [0, 0, 1, 1], ["cup", "vase", "absent"]
    runs = [classified(labels, predicted, names, seed=seed) for seed, predicted in enumerate([labels, [0, 1, 1, 1]])]
    not_classes = having(
        record(12.0, protocol="ranks"), per_shape={"labels": labels, "svm/last": labels}, class_names=names
    )
    folds = classified(labels, labels, names, protocol="folded", spread="folds")
    [drawn] = plots([*runs, not_classes, folds], "matrices").values()
    ax = drawn.figure.axes[0]
    assert ax.images[0].get_array().tolist() == [[75, 25, 0], [0, 100, 0], [None] * 3]
    assert rows(drawn.figure) == names and ax.get_ylabel() == "true class"


def test_forty_classes_each_have_their_own_mark_and_a_name_that_no_other_covers(plots):
    random, groups = np.random.default_rng(0), np.arange(40).repeat(10)
    points = random.uniform(-50, 50, (40, 2))[groups] + random.normal(size=(400, 2))
    points[groups == 11] = points[groups == 0] + 1  # neighbours, which colours taken in turn would paint alike
    exhibit = Scatter(title="Map", points=points, groups=groups, legend=CLASSES)
    [drawn] = plots([showing(exhibit)], "exhibits").values()
    [ax] = drawn.figure.axes
    dots = [marks(ax, f"group {group}")[0] for group in range(40)]
    assert len({(each.get_color(), each.get_marker()) for each in dots}) == 40
    assert dots[0].get_color() != dots[11].get_color()
    assert dots[7].get_xydata() == pytest.approx(points[groups == 7], rel=1e-3)
    assert legend(drawn.figure) == CLASSES
    drawn.figure.draw_without_rendering()
    boxes = [name.get_window_extent() for name in ax.texts]
    assert len(boxes) == 40 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_runs_stand_beside_one_truth(plots):
    points = np.column_stack([np.zeros(20), np.linspace(0, 1, 20), np.zeros(20)])

    def parts(predicted):
        row = Cloud(points=points, panels={"truth": [0] * 10 + [1] * 10, "predicted": [predicted] * 20}, label="pole")
        return Clouds(title="Parts", rows=[row])

    def groups_downwards(ax):
        pixels = ax.images[0].get_array().reshape(-1, 3).astype(int)
        coloured = pixels[np.ptp(pixels, axis=1) > 60]
        return [int(red > blue) for red, _, blue in coloured[[0, -1]]]

    [drawn] = plots([showing(parts(0), method="a"), showing(parts(1), method="b")], "exhibits").values()
    assert PALETTE[:2] == ("#0072b2", "#d55e00")
    shown = {ax.get_title(): groups_downwards(ax) for ax in drawn.figure.axes}
    assert shown == {"truth": [1, 0], "a\npredicted": [0, 0], "b\npredicted": [1, 1]}


def test_a_near_sphere_hides_a_far_one_and_any_cloud_can_be_seen():
    sheet = np.array([(x, 0, z) for x in np.linspace(0, 1, 60) for z in np.linspace(0, 1, 60)])
    seen = spheres.view(np.concatenate([sheet, sheet - [0, 0.05, 0]])).point
    assert np.mean(seen[seen >= 0] < len(sheet)) > 0.8
    assert set(spheres.view(np.ones((1, 3))).point.flat) == {-1, 0}


def test_heatmaps_of_one_method_share_a_scale(plots):
    def made(top, **job):
        exhibit = Heatmap(title="Information", values=[[top, 0], [1, 2]], x="across", y="down", unit="bits")
        return having(pretraining(**job), exhibits={"information": exhibit})

    drawn = plots([made(3), made(5, backbone="dgcnn")], "exhibits")["exhibit_information_point-jepa_paper"]
    *panels, bar = drawn.figure.axes
    assert [ax.images[0].get_array().tolist() for ax in panels] == [[[5, 0], [1, 2]], [[3, 0], [1, 2]]]
    assert [ax.images[0].get_clim() for ax in panels] == [(0, 5)] * 2 and bar.get_ylabel() == "bits"


@pytest.mark.parametrize(
    "exhibit",
    [
        {"kind": "heatmap", "title": "", "values": [[1, 2], [3]], "x": "", "y": "", "unit": ""},
        {"kind": "scatter", "title": "", "points": [[0, 0]], "groups": [0, 0], "legend": ["a"]},
        {"kind": "scatter", "title": "", "points": [[0, 0]], "groups": [1], "legend": ["a"]},
        {"kind": "clouds", "title": "", "rows": [{"points": [], "panels": {}}]},
    ],
)
def test_a_malformed_exhibit_is_named_and_costs_only_itself(plots, tmp_path, exhibit):
    made = showing(Scatter(title="Map", points=[[0, 0]], groups=[-1], legend=[]))
    made.outcome.exhibits["bad"] = TypeAdapter(Exhibit).validate_python(exhibit)
    with pytest.warns(UserWarning, match=f"'bad' of .*{made.job.id}") as said:
        assert list(plots([made], "exhibits", warned="always")) == ["exhibit_shown_linear-probe_modelnet40_paper"]
    assert len(said) == 1


def test_a_lost_file_and_a_figure_that_fails_leave_the_others(tmp_path):
    runs = [tuned([70.0, 80.0 + seed], seed=seed, planned_seeds=2) for seed in range(2)]
    beyond_its_end = pretraining()
    beyond_its_end.outcome.curves["monitor/epoch"] = [2, 400]
    records = load([save(tmp_path, [*runs, beyond_its_end])]).records
    arrays_path(Store(tmp_path).record_path(runs[0].job.id)).unlink()
    with pytest.warns(UserWarning) as said:
        drawn = {each.name.partition("_")[0]: each for each in plot(records)}
    assert list(drawn) == ["scores", "pretraining", "tuning"]
    assert "1/2 seeds" in drawn["tuning"].caption
    assert runs[0].job.id in str(said[0].message) + str(said[1].message) and len(said) == 2


def test_awkward_names_stay_text_inside_the_figure(plots):
    runs = [tuned([1.0, 2.0], method=name, protocol="../$a$", dataset=AWKWARD[0]) for name in AWKWARD]
    with warnings.catch_warnings(action="error"):
        drawn = plots(runs, "scores", "tuning")
        with paper_style():
            names = sorted(map(text.legible, AWKWARD))
            for each in drawn.values():
                each.figure.draw_without_rendering()
    scores, tuning = (each.figure for each in drawn.values())
    for shown in (rows(scores), legend(tuning)):
        assert sorted(name.replace("\n", "").replace(" ", "") for name in shown) == [n.replace(" ", "") for n in names]
    assert AWKWARD[0] in names
    for label in [*scores.axes[0].get_yticklabels(), tuning.axes[0].title, *tuning.legends[0].get_texts()]:
        assert label.get_figure().bbox.count_contains(label.get_window_extent().corners()) == 4
    assert all(re.fullmatch("[a-z0-9_-]+", name) for name in drawn)


def test_names_that_differ_get_different_short_files():
    names = ["a b", "a-b", "a_b", "A-b", "点", "云", "x" * 300, "x" * 301]
    stems = {text.file_stem([name]) for name in names} | {text.file_stem(["a", "b"])}
    assert len(stems) == len(names) + 1 and max(map(len, stems)) < 50


def test_files_repeat_embed_truetype_and_leave_matplotlib_as_it_was(tmp_path):
    records = load([save(tmp_path, seeds([90.0, 91.0]))]).records
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "figure.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        [drawn] = draw(pool(records))
        assert dict.__eq__(matplotlib.rcParams, before)
    assert b"/FontFile2" in drawn.files[".pdf"] and b"/Type3" not in drawn.files[".pdf"]
    image = imread(io.BytesIO(drawn.files[".png"]))
    assert image.shape[1] == round(3.3 * 300) and to_hex(image[0, 0]) == "#ffffff"
    script = (
        "import sys, matplotlib.pyplot; from harness.report import aggregates, figures, loading\n"
        "[drawn] = figures.draw(aggregates.pool(loading.load([sys.argv[1]]).records[::-1]))\n"
        "assert 'torch' not in sys.modules and not matplotlib.pyplot.get_fignums()\n"
        "sys.stdout.buffer.write(drawn.files['.pdf'] + drawn.files['.png'])"
    )
    again = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True).stdout
    assert again == drawn.files[".pdf"] + drawn.files[".png"]


def test_no_records_give_no_figures():
    assert draw([]) == []
