"""The body of a prediction request, and the paths of its fields."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from manyfit.errors import InputError

type Row = dict[str, Any]
type JsonSchema = dict[str, Any]

MAX_EXPLAINED_ROWS = 100  # one explanation costs about 64 predictions for each column


class PredictRequest(BaseModel):
    """The rows to predict, and the options of `manyfit predict`."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    rows: Annotated[list[dict[str, Any]], Field(fail_fast=True)]
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Add `lower` and `upper`, which cover this fraction of the targets."""
    explain: bool = False
    """Add `baseline`, and a `contribution_COLUMN` for each input column."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Predict the second of two classes from this probability."""


def parse_request(body: bytes) -> PredictRequest:
    """Parse a JSON `body`, or raise `InputError` naming the first invalid field."""
    try:
        request = PredictRequest.model_validate_json(body)
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
        raise InputError(f"{format_location(*detail['loc']) or 'body'}: {detail['msg']}") from None
    if request.explain and len(request.rows) > MAX_EXPLAINED_ROWS:
        raise InputError(f"rows: with explain, send at most {MAX_EXPLAINED_ROWS} rows at a time")
    return request


def format_location(*path: str | int) -> str:
    """Return the path of a field in a request.

    >>> format_location("rows", 3, "age")
    'rows[3].age'
    """
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def get_field_values(rows: list[Row], name: str, *parents: str) -> list[Any]:
    """Return the field `name` of each row. `parents` is the path from `rows[i]` to those rows."""
    try:
        return [row[name] for row in rows]
    except KeyError:
        index = next(index for index, row in enumerate(rows) if name not in row)
        location = format_location("rows", index, *parents, name)
        raise InputError(f"{location}: the field is required") from None
