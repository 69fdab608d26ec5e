"""Exporting a `LinearModel`."""

import numpy as np

from manyfit.bagging.families.linear import LinearModel
from manyfit.export.graph import Tensor
from manyfit.export.preprocessing import export_one_hot_encoding


def export_linear_model(features: Tensor, model: LinearModel) -> Tensor:
    """Return `model.predict_outputs` of `features`."""
    inputs = export_one_hot_encoding(features.cast_to(np.float64), model.encoding)
    standardized = ((inputs - model.center) * model.scale).clip(-model.clip, model.clip)
    outputs = standardized @ model.coefficients + model.intercept
    return outputs.apply_operator("Softmax", axis=1) if model.apply_softmax else outputs
