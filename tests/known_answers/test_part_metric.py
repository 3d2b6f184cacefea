import pytest

from protocols.part_seg import mious, part_table, shape_ious
from tests.known_answers.cases import Case


def test_both_rules_give_the_authors_mious():
    case = Case("partseg-metric")
    categories = case.description["settings"]["category_parts"]
    own_parts = part_table(list(categories.values()))[case["category"]]
    readings = {}
    for prefix, restricted in (("", True), ("unrestricted_", False)):
        ious = shape_ious(case["scores"], case["labels"], own_parts, restricted).double()
        case.check(f"{prefix}shape_iou", ious)
        readings[restricted] = mious(ious.numpy(), case["category"].numpy(), list(categories))
        assert readings[restricted]["instance_miou"] == pytest.approx(
            100 * case[f"{prefix}instance_miou"].item(), abs=1e-4
        )
    _, category_miou, *each = readings[True].values()
    assert category_miou == pytest.approx(100 * case["category_miou"].item(), abs=1e-4)
    assert each == pytest.approx((100 * case["per_category_miou"]).tolist(), abs=1e-4)
