"""Classifying image files with a model that `boost` or `compare` trained on images."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from manyfit.errors import InputError
from manyfit.inference.descriptor_tables import described_frame
from manyfit.inputs.images import format_path, list_images, raise_for_unreadable
from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import load_pixels
from manyfit.multiview.collection import CollectionModel
from manyfit.parallel import JoblibExecutor, MapSpec

_BATCH_SIZE = 768


def iter_image_predictions(model: CollectionModel, path: Path | str) -> Iterator[DataFrame]:
    """Yield the predictions for one image, or for all under a directory, sorted by `file`.

    If any image cannot be read, the error names every unreadable file.
    """
    listing = list_images(Path(path))
    if not listing.images:
        raise InputError(f"{path}: no images at any depth; this model classifies images")
    errors: list[tuple[str, InputError]] = []
    for start in range(0, len(listing.images), _BATCH_SIZE):
        files = listing.images[start : start + _BATCH_SIZE]
        extractors = {} if errors else model.extractors  # after an error, only validate
        spec = MapSpec(
            "images",
            _extract_features,
            extractors,
            [listing.directory / file for file in files],
            batch_size=8,
        )
        results = list(JoblibExecutor().map(spec))
        errors += [
            (file, result)
            for file, result in zip(files, results, strict=True)
            if isinstance(result, InputError)
        ]
        if not errors:
            rows = {name: np.array([image[name] for image in results]) for name in extractors}
            identifiers = DataFrame({"file": [format_path(file) for file in files]})
            yield described_frame(model, rows, identifiers)
    raise_for_unreadable(listing.directory, errors)


def _extract_features(extractors: Mapping[str, Any], path: Path) -> dict[str, NDArray] | Any:
    try:
        content = path.read_bytes()
        scales = {extractor.intensity_scale_ for extractor in extractors.values()}
        pixels = {scale: load_pixels(content, scale) for scale in scales or [IntensityScale()]}
    except OSError as error:
        return InputError(error.strerror)
    except InputError as error:
        return InputError(str(error))  # drops the traceback, which references the pixels
    return {
        name: extractor.extract_features(pixels[extractor.intensity_scale_])
        for name, extractor in extractors.items()
    }
