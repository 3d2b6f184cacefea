from hypothesis import given
from hypothesis import strategies as st

from harness.data.splitting import held_out


@given(sizes=st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_each_class_gives_a_fifth_whatever_the_order(sizes):
    classes = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    keys = [f"{name}/{index}" for index, name in enumerate(classes)]
    is_test = held_out(classes, keys)
    assert held_out(classes[::-1], keys[::-1]) == is_test[::-1]
    for label, size in enumerate(sizes):
        count = sum(chosen for name, chosen in zip(classes, is_test, strict=True) if name == str(label))
        assert count == (0 if size == 1 else max(1, round(size / 5)))
