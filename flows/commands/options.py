"""Generating a command from the fields of a job class."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from manyfit.flows.jobs.base import Job


def make_command(job_class: type[Job], run_job: Callable[[Job], object]) -> Callable[..., None]:
    """Return a function with one parameter for each field, which passes the job to `run_job`."""
    positional_field, fields = job_class.positional_field, job_class.model_fields

    def run_command(argument: str, /, **options: Any) -> None:
        run_job(job_class.from_options({positional_field: argument, **options}))

    def get_sort_key(name: str) -> tuple[bool, int]:  # inherited options come last
        class_count = sum(name in getattr(cls, "model_fields", ()) for cls in job_class.__mro__)
        return name != positional_field, class_count

    parameters = [
        _make_parameter(name, fields[name], is_positional=name == positional_field)
        for name in sorted(fields, key=get_sort_key)
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__doc__ = inspect.cleandoc(job_class.__doc__ or "").partition("\n\n")[0]
    return run_command


def _make_parameter(name: str, field: FieldInfo, is_positional: bool) -> inspect.Parameter:
    """Keep values as strings, so that only the job converts and validates them."""
    types = _flatten_annotation(field.annotation)
    literals = [member for member in types if get_origin(member) is Literal]
    value_type: Any = str
    if bool in types:
        value_type = bool
    elif any(get_origin(member) is tuple for member in types):
        value_type = list[str]
    elif literals:
        value_type = literals[0]
    is_required, is_number = (
        field.is_required(),
        value_type is str and (int in types or float in types),
    )
    default_text = "" if is_required or not field.default else f" Default: {field.default}."
    option = Parameter(
        help=" ".join((field.description or "").split()) + default_text,
        negative=(),
        metavar="N" if is_number else name.split("_")[-1].upper(),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY if is_positional else inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else None,
        annotation=Annotated[value_type if is_required else value_type | None, option],
    )


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return `annotation` and, recursively, its type arguments."""
    arguments = get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]
    return [
        annotation,
        *(member for argument in arguments for member in _flatten_annotation(argument)),
    ]
