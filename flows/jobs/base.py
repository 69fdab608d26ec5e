"""The base classes of jobs. Prefect is not imported here, so invalid input is rejected quickly."""

import json
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_serializer,
)

from manyfit.errors import InputError, suggest_choice
from manyfit.tasks.paths import OUTPUT_FILENAMES
from manyfit.urls import redact_urls
lazy from manyfit.tasks.run_history import RunHistory

SIGNED_URLS_VARIABLE = "MANYFIT_SIGNED_URLS"  # a JSON object: field name -> URL with credentials
_PLAIN_TYPES = (str, Path, int, float, tuple, list, dict, type(None))


def resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the directory of the job file, which is the validation context."""
    if "\0" in str(path):
        raise ValueError("a path cannot contain a null character")
    return Path(info.context or "", os.path.expanduser(path))  # noqa: PTH111  (never raises)


def redact_option(value: Any) -> Any:
    """Return an option as it may be shown or stored: without credentials, a data frame by type."""
    if isinstance(value, str):
        return redact_urls(value)
    return value if isinstance(value, _PLAIN_TYPES) else f"<{type(value).__name__}>"


def check_output_files(outputs: Sequence[Path], inputs: Iterable[object]) -> None:
    """Reject `outputs`, which share a directory, if they are unwritable or among `inputs`."""
    ancestor = next(path for path in outputs[0].parents if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"{ancestor}: not a writable directory; choose another --out")
    input_paths = {value.resolve() for value in inputs if isinstance(value, Path)}
    for path in outputs:
        if path.resolve() in input_paths or path.is_dir():
            raise InputError(f"{path}: the results would overwrite it; choose another --out")


def _reject_url(value: Any) -> Any:
    if isinstance(value, str) and "://" in value:
        raise ValueError("it must be a local path, not a URL")
    return value


def _split_on_commas(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    parts = [item.split(",") if isinstance(item, str) else [item] for item in items]
    return [item.strip() if isinstance(item, str) else item for part in parts for item in part]


def _check_fraction_or_count(size: float) -> float:
    if size > 1 and size != int(size):
        raise ValueError("give a fraction up to 1, or a whole number of rows")
    return size


JobPath = Annotated[Path, BeforeValidator(_reject_url), AfterValidator(resolve_relative_path)]
FractionOrCount = Annotated[float, Field(gt=0, lt=2**53), AfterValidator(_check_fraction_or_count)]
SPLIT_ON_COMMAS = BeforeValidator(_split_on_commas)  # accepts "a,b" for a tuple


class Job(BaseModel):
    """The options of a job. Each field is a command-line option, and its docstring is the help.

    JSON serialization and `repr` omit the credentials of URLs and the contents of data frames,
    because Prefect stores the serialized parameters of flow runs and deployments.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )
    command_name: ClassVar[str]
    flow_name: ClassVar[str]  # in `manyfit.flows`
    positional_field: ClassVar[str] = "data"  # the positional argument of the command

    cluster: str | None = None
    """Address of a Dask scheduler, such as tcp://host:8786. By default, this machine's cores."""
    fresh: bool = False
    """Ignore the result cache, and recompute everything."""

    _preloaded_input: list[Any] = PrivateAttr(default_factory=list)

    @classmethod
    def from_options(cls, options: Mapping[str, Any], file: Path | None = None) -> Self:
        """Validate `options`, which come from the job file `file` or else the command line."""
        try:
            return cls.model_validate(options, context=file and file.absolute().parent)
        except ValidationError as error:
            # A misspelled key also causes a "missing" error, so it is reported first.
            first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            raise InputError(cls._format_error(first, file)) from None

    @classmethod
    def _format_error(cls, detail: Any, file: Path | None) -> str:
        key, value = str(detail["loc"][0]) if detail["loc"] else "", redact_option(detail["input"])
        problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if detail["type"] == "extra_forbidden":
            problem = f'unknown key "{key}"; {suggest_choice(key, ["job", *cls.model_fields])}'
        elif detail["type"] == "missing":
            problem = f'the key "{key}" is missing'
        elif key:
            option = f"{key} = {value!r}" if file else f"--{key.replace('_', '-')} {value}"
            problem = f"{option}: {problem}"
        return f"{file}: {problem}" if file else problem

    @field_serializer("*", mode="wrap", when_used="json")
    def _serialize_field(self, value: Any, serialize: SerializerFunctionWrapHandler) -> Any:
        redacted = redact_option(value)
        return redacted if isinstance(redacted, str) else serialize(value)

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return ((name, redact_option(value)) for name, value in self)

    def get_signed_urls(self) -> dict[str, str]:
        """Return the fields that hold a URL with credentials, which serialization omits."""
        return {
            name: value
            for name, value in self
            if isinstance(value, str) and redact_urls(value) != value
        }

    def restore_credentials(self) -> Self:
        """Return the job with each redacted URL replaced by its original in MANYFIT_SIGNED_URLS."""
        try:
            signed_urls = dict(json.loads(os.environ.get(SIGNED_URLS_VARIABLE, "{}")))
        except TypeError, ValueError:
            raise InputError(f'set {SIGNED_URLS_VARIABLE} to JSON: {{"data": "URL"}}') from None
        update = {
            name: signed_urls[name]
            for name, value in self
            if name in signed_urls
            and isinstance(value, str)
            and value == redact_urls(str(signed_urls[name]))
        }
        return self.model_copy(update=update) if update else self

    @property
    def artifact_prefix(self) -> str:
        """A description of the job that is the same in every run, such as "bag sales"."""
        source = str(redact_option(getattr(self, self.positional_field)))
        return f"{self.command_name} {Path(os.path.abspath(source)).stem}"  # noqa: PTH100

    @abstractmethod
    def read_input(self) -> Any:
        """Read and validate the job's files, without importing Prefect, Dask or scikit-learn."""

    def check_output_paths(self) -> None:
        """Raise `InputError` if the outputs cannot be written."""

    def preload_input(self) -> None:
        """Read the input for the next `load_input`.

        The command line calls this before it imports Prefect, while the server starts. So invalid
        input is rejected without that delay, and valid input is still read only once.
        """
        self.check_output_paths()
        self._preloaded_input.append(self.read_input())

    def load_input(self, is_deployment_run: bool) -> Any:
        """Return and release the preloaded input, or else read it."""
        if self._preloaded_input:
            return self._preloaded_input.pop()
        self.check_output_paths()
        return self.read_scheduled_input() if is_deployment_run else self.read_input()

    def read_scheduled_input(self) -> Any:
        """Read the input of a deployment run."""
        return self.read_input()


class TrainingJob(Job):
    """A job that writes a model, a report and the test predictions."""

    out: JobPath = Path("manyfit-out")
    """Directory for the model, the report and the test predictions."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seed of the split and of every member."""
    keep: Annotated[int, Field(ge=1)] | None = None
    """For scheduled runs: the number of run directories to keep. By default, all."""

    def check_output_paths(self) -> None:
        outputs = [self.out / filename for filename in OUTPUT_FILENAMES.values()]
        check_output_files(outputs, [value for _, value in self])

    def read_scheduled_input(self) -> Any:
        production = RunHistory(self.out).load_production_run()
        if production is None or production.model is None:
            return self.read_input()
        return self.read_input_like(production.model)

    def read_input_like(self, model: Any) -> Any:
        """Read the input with the task and the column types of `model`, the production model."""
        return self.read_input()
