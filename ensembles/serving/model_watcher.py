"""Loading the served model, and replacing it when its file or the `latest` link changes."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manyfit.errors import InputError
from manyfit.serialization.file import load
from manyfit.serving.predictor import Predictor
from manyfit.serving.tables import EstimatorPredictor, TablePredictor
lazy from manyfit.multiview.collection import CollectionKind
lazy from manyfit.serving.multiview import DescriptorPredictor, ImagePredictor

_MODEL_PATHS = ("latest/model.manyfit", "model.manyfit")  # relative to a directory
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedModel:
    """A loaded model, and the resolved path of its file."""

    predictor: Predictor
    path: Path


class ModelWatcher:
    """Holds the most recent model at a path that could be loaded.

    Parameters
    ----------
    path : Path
        A model file, a run's directory, or the output directory of a schedule.
    trusted : collection of str, default=()
        As in `manyfit.load`.

    Attributes
    ----------
    current : ServedModel
        It is replaced in one assignment, so a request that has read it is unaffected by a reload.
    is_stale : bool
        Whether the file at `path` could not be loaded, so that `current` is an earlier model.
    """

    def __init__(self, path: Path, trusted: Collection[str] = ()) -> None:
        self._path, self._trusted, self.is_stale = path.absolute(), trusted, False
        file = self._resolve_file()
        self._signature = _read_signature(file)
        self.current = self._load_model(file)

    def reload_if_changed(self) -> None:
        """Load the model if its file has changed. A failure is logged once for each change."""
        file = self._resolve_file()
        if (signature := _read_signature(file)) == self._signature:
            return
        self._signature = signature
        try:
            self.current, self.is_stale = self._load_model(file), False
        except Exception as error:  # whatever is wrong with the new model, the old one still works
            self.is_stale = True
            _logger.error("Still serving %s; the reload failed: %s", self.current.path, error)
        else:
            _logger.info("Now serving %s", file)

    def _resolve_file(self) -> Path:
        candidates = (self._path / relative_path for relative_path in _MODEL_PATHS)
        return next(filter(Path.is_file, candidates), self._path).resolve()

    def _load_model(self, file: Path) -> ServedModel:
        if file.is_dir():
            raise InputError(f"{file}: the directory has neither {' nor '.join(_MODEL_PATHS)}")
        predictor = create_predictor(load(file, trusted=self._trusted))
        predictor.warm_up()
        return ServedModel(predictor, file)


def create_predictor(model: Any) -> Predictor:
    """Return the predictor for the input type of `model`."""
    if getattr(model, "columns_", None):
        return TablePredictor(model)
    if hasattr(model, "extractors"):
        is_images = model.kind == CollectionKind.IMAGES
        return ImagePredictor(model) if is_images else DescriptorPredictor(model)
    if hasattr(model, "predict") and hasattr(model, "n_features_in_"):
        return EstimatorPredictor(model)
    raise InputError(f"the {type(model).__name__} in the model file is not a fitted predictor")


def _read_signature(file: Path) -> tuple[object, ...]:
    """Return a value that changes when `file` is replaced, rewritten or made readable."""
    try:
        status = file.stat()
    except OSError:
        return (file,)
    return file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
