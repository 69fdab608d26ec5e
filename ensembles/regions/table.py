"""The region table: one task for each image, and one row for each hypothesis."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from sklearn.base import is_regressor

from manyfit.errors import InputError
from manyfit.inputs.intensity import IntensityScale
from manyfit.parallel import Executor, MapSpec
from manyfit.regions.dataset import LoadedScene, RegionDataset
from manyfit.regions.features import compute_feature_matrix, get_feature_names
from manyfit.regions.matching import NO_MATCH, match_regions
lazy from manyfit.serialization.file import load


@dataclass(frozen=True)
class RegionTable:
    """The features of all hypotheses, in the order of their file."""

    frame: pd.DataFrame  # id, image, the features, and optionally iou and prediction
    feature_names: list[str]
    matches: NDArray[np.int64]  # each row's index into its scene's true regions, or `NO_MATCH`


def compute_region_table(
    dataset: RegionDataset, sun_azimuth: float | None, executor: Executor
) -> RegionTable:
    """Compute the features and the IoU of every hypothesis."""
    spec = MapSpec(
        "image",
        _process_scene,
        (sun_azimuth, dataset.intensity_scale),
        dataset.scenes,
        cache_results=True,
        counts_as_members=True,
        load_item=dataset.load_scene,
    )
    order = np.argsort(np.concatenate(dataset.row_indices))
    features, iou, matches = (
        np.concatenate(parts)[order] for parts in zip(*executor.map(spec), strict=True)
    )
    feature_names = get_feature_names(sun_azimuth is not None)
    frame = pd.DataFrame(features, columns=feature_names)
    ids: list[Any] = [hypothesis.id for hypothesis in dataset.hypotheses]
    frame.insert(0, "id", ids if len(set(map(type, ids))) == 1 else list(map(str, ids)))
    frame.insert(1, "image", [hypothesis.image.file_name for hypothesis in dataset.hypotheses])
    if any(scene.truth for scene in dataset.scenes):
        frame["iou"] = iou
    return RegionTable(frame, feature_names, matches)


def load_region_model(path: Path, has_shadow_features: bool) -> Any:
    """Load a model, and check that it can score the features before they are computed."""
    model = load(path)
    if not (hasattr(model, "__sklearn_tags__") and is_regressor(model)):
        raise InputError(f"{path}: not a regressor; bag a region table with --target iou")
    if error := _find_prediction_error(model, has_shadow_features):
        if not _find_prediction_error(model, True):
            raise InputError(f"{path}: it was trained with shadow features; pass --sun-azimuth")
        raise InputError(f"{path}: it was not trained on a region table: {error}")
    return model


def add_predictions(table: RegionTable, model: Any) -> RegionTable:
    """Add the column `prediction`. An empty region overlaps nothing, so it gets 0."""
    predictions = model.predict(table.frame[table.feature_names]) * (table.frame["log_area"] > 0)
    return replace(table, frame=table.frame.assign(prediction=predictions))


def _find_prediction_error(model: Any, has_shadow_features: bool) -> ValueError | None:
    try:
        model.predict(pd.DataFrame(0.0, index=[0], columns=get_feature_names(has_shadow_features)))
    except ValueError as error:
        return error
    return None


def _process_scene(
    settings: tuple[float | None, IntensityScale], loaded: LoadedScene
) -> tuple[NDArray, ...]:
    """Return the features, the IoU and the matches of one scene's hypotheses."""
    sun_azimuth, scale = settings
    scene, image = loaded.scene, loaded.decode_image(scale)
    features = compute_feature_matrix(image, scene.hypotheses.spans, sun_azimuth)
    if scene.truth is None:
        return features, np.full(len(features), np.nan), np.full(len(features), NO_MATCH)
    return features, *match_regions(scene.hypotheses, scene.truth, len(image))
