"""Typed, immutable settings, and the `--set key=value` changes to them."""

import contextlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from harness.errors import HarnessError, unknown

Preset = Literal["demo", "small", "paper"]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


Fraction = Annotated[float, Field(ge=0, le=1)]
DropRate = Annotated[float, Field(ge=0, lt=1)]
FractionRange = Annotated[tuple[Fraction, Fraction], AfterValidator(_ascending)]
ScaleRange = Annotated[tuple[Annotated[float, Field(gt=0)], float], AfterValidator(_ascending)]


class Settings(BaseModel):
    """A field's docstring is its help text in `list`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_validate(self.model_dump() | changes)

    def override(self, changes: Mapping[str, Any], prefix: str = "") -> Self:
        """Applies a user's changes, whose values may be text from the command line."""
        fields = type(self).model_fields
        values = {}
        for key, value in changes.items():
            if key not in fields:
                raise unknown("setting", prefix + key, (prefix + name for name in fields))
            if isinstance(value, str) and get_origin(fields[key].annotation) is tuple:
                value = [item.strip() for item in value.strip("[]()").split(",") if item.strip()]
            elif isinstance(value, str) and value.startswith("{"):
                with contextlib.suppress(ValueError):  # validation names the fault
                    value = json.loads(value)
            values[key] = value
        try:
            return self.replace(**values)
        except ValidationError as error:
            first = error.errors()[0]
            keys = [str(first["loc"][0])] if first["loc"] and first["loc"][0] in changes else list(changes)
            culprit = ", ".join(f"{prefix}{key}={changes[key]}" for key in keys)
            too_few = "it takes more values, separated by commas and, in a --grid, inside [brackets]"
            reason = too_few if first["type"] == "missing" else first["msg"]
            raise HarnessError(f"Bad setting {culprit}: {reason.removeprefix('Value error, ')}.") from None
