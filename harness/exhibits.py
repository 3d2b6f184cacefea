"""What a method or protocol wants drawn. It is plain data, kept in the job's record, so the report needs no model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema, model_validator


def _plain(values: Any) -> Any:
    """Tensors and arrays as lists, with as many digits as a picture can show."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, list):
        return [_plain(value) for value in values]
    return float(f"{values:.4g}") if isinstance(values, float) else values


def _stored_as(kind: Any) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[kind, BeforeValidator(_plain)]))


Groups = Annotated[Any, _stored_as(list[int])]  # for each point, its place in the legend; -1 is drawn grey


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Cloud(_Part):
    """One shape, y up, coloured once for each panel of its row."""

    points: Annotated[Any, _stored_as(list[tuple[float, float, float]])]
    panels: dict[str, Groups]  # by column heading
    label: str = ""

    @model_validator(mode="after")
    def _one_group_a_point(self) -> Self:
        if any(len(groups) != len(self.points) for groups in self.panels.values()):
            raise ValueError("each panel needs one group for each point")
        return self


class Clouds(_Part):
    kind: Literal["clouds"] = "clouds"
    title: str
    rows: list[Cloud] = Field(min_length=1)
    legend: list[str] = []


class Heatmap(_Part):
    kind: Literal["heatmap"] = "heatmap"
    title: str
    values: Annotated[Any, _stored_as(list[list[float]])]
    x: str
    y: str
    unit: str


class Scatter(_Part):
    kind: Literal["scatter"] = "scatter"
    title: str
    points: Annotated[Any, _stored_as(list[tuple[float, float]])]
    groups: Groups
    legend: list[str]


Exhibit = Annotated[Clouds | Heatmap | Scatter, Field(discriminator="kind")]
