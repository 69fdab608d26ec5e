"""Format 1 descriptors have no intensity scale: they scaled each image by a nominal range."""

from manyfit.serialization.registry import Record

_TYPE_NAMES = (
    *("AppColour", "AppGray", "GeometricBlur", "GeometricBlurDistortion", "Pretrained", "Ridges"),
    *("SelfSimilarity", "Shape180", "Shape360", "SiftWords", "Surf"),
)


def add_intensity_scale(record: Record) -> None:
    """Add the format 1 scale, unless the descriptor needs `fit` and was saved without it."""
    if "bins" in record.fields or any(name.endswith("_") for name in record.fields):
        scale = Record("vision.IntensityScale", {"ranges": (), "is_format_1": True})
        record.fields["intensity_scale_"] = scale


MIGRATIONS = {f"vision.{name}": add_intensity_scale for name in _TYPE_NAMES}
