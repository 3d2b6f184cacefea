"""Lists of names, as users type them and as messages show them."""

from collections.abc import Iterable

LONGEST_NAME = 200


def split_names(names: str | Iterable[str]) -> list[str]:
    """The names in one comma list, or in several."""
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def name_a_few(names: Iterable[str], most: int = 6, separator: str = ", ") -> str:
    """The first few distinct names and a count of the rest. Files supply some, so control characters are escaped."""
    distinct = list(dict.fromkeys(names))
    shown = [(name if name.isprintable() else repr(name)[1:-1])[:LONGEST_NAME] for name in distinct[:most]]
    if len(distinct) > most:
        shown.append(f"and {len(distinct) - most:,} more")
    return separator.join(shown)
