"""A way in which a run's conditions differ from a paper's."""

from typing import NamedTuple


class Difference(NamedTuple):
    """One such difference. Verdicts go by `key` and `value`; `text` is only shown, so it can be reworded freely."""

    key: str
    value: str = ""
    text: str = ""

    @property
    def fact(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key

    def __str__(self) -> str:
        return self.text or self.fact
