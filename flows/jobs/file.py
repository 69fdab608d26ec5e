"""Job files: the options of a command in TOML."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from manyfit import flows
from manyfit.errors import InputError, suggest_choice
from manyfit.flows.jobs.base import TrainingJob

JOB_CLASS_NAMES = {"bag": "BagJob", "boost": "BoostJob", "compare": "CompareJob"}
MAX_FILE_BYTES = 2**20


def read_job(path: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> TrainingJob:
    """Read and validate a job file.

    Parameters
    ----------
    path : str or path-like
        A TOML file. Relative paths in it are resolved against its directory.
    overrides : mapping, optional
        Options that replace those in the file.

    Returns
    -------
    BagJob, BoostJob or CompareJob
        The class that the file's `job` key names.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "job.toml")
    ...     _ = path.write_text('job = "boost"\\ndata = "images"')
    ...     job = read_job(path, {"seed": 3})
    >>> job.data.name, job.seed
    ('images', 3)
    """
    file = Path(path)
    document = _read_toml(file)
    options = {key.replace("-", "_"): value for key, value in document.items()}
    if len(options) < len(document):
        raise InputError(f"{file}: a key is given twice, with hyphens and with underscores")
    if "job" not in options:
        raise InputError(f'{file}: the key "job" is missing; {suggest_choice("", JOB_CLASS_NAMES)}')
    name = str(options.pop("job"))
    if name not in JOB_CLASS_NAMES:
        raise InputError(f'{file}: unknown job "{name}"; {suggest_choice(name, JOB_CLASS_NAMES)}')
    job_class: type[TrainingJob] = getattr(flows, JOB_CLASS_NAMES[name])
    return job_class.from_options({**options, **(overrides or {})}, file)


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not a TOML job file in UTF-8: {error}") from None
