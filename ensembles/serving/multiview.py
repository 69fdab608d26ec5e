"""Predictors for the models of `boost` and `compare`."""

from base64 import b64decode
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.errors import InputError
from manyfit.inputs.pixels import decode_raster
from manyfit.multiview.collection import CollectionModel
from manyfit.multiview.pairwise import check_domain
from manyfit.serving.columns import ColumnReader, create_columns_schema
from manyfit.serving.predictor import Predictor, PredictResult
from manyfit.serving.request import (
    JsonSchema,
    PredictRequest,
    Row,
    format_location,
    get_field_values,
)

IMAGE_FIELD = "image"
_MAX_IMAGES = 256  # in a request: their features can be far larger than the body
_WARM_UP_IMAGE_SHAPE = (96, 96, 3)


class ImagePredictor(Predictor):
    """Serves a model of images. A row is `{"image": BASE64}`."""

    def get_row_schema(self) -> JsonSchema:
        image = {"type": "string", "contentEncoding": "base64", "description": "An image file."}
        return {"type": "object", "properties": {IMAGE_FIELD: image}, "required": [IMAGE_FIELD]}

    def predict_rows(self, request: PredictRequest) -> PredictResult:
        if len(request.rows) > _MAX_IMAGES:
            raise InputError(f"rows: {len(request.rows):,} images; send at most {_MAX_IMAGES}")
        values = get_field_values(request.rows, IMAGE_FIELD)
        images = [_decode_field(value, index) for index, value in enumerate(values)]
        return PredictResult(self.predict_records(images, request), [])

    def warm_up(self) -> None:
        image = np.random.default_rng(0).integers(256, size=_WARM_UP_IMAGE_SHAPE, dtype=np.uint8)
        self.predict_records([image], PredictRequest(rows=[]))


class DescriptorPredictor(Predictor):
    """Serves a model of descriptor tables. A row has an array or an object for each descriptor."""

    def __init__(self, model: CollectionModel) -> None:
        super().__init__(model)
        self._readers = {
            name: ColumnReader([column.name for column in extractor.columns.used_columns], name)
            for name, extractor in model.extractors.items()
        }

    def get_row_schema(self) -> JsonSchema:
        properties = {}
        for name, extractor in self.model.extractors.items():
            columns = extractor.columns.used_columns
            array = {"type": "array", "minItems": len(columns), "maxItems": len(columns)}
            properties[name] = {"oneOf": [array, create_columns_schema(columns)]}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def predict_rows(self, request: PredictRequest) -> PredictResult:
        features = {name: self._read_descriptor(request.rows, name) for name in self._readers}
        return PredictResult(self.predict_records(features, request), [])

    def warm_up(self) -> None:
        row = {name: [None] * len(reader.names) for name, reader in self._readers.items()}
        self.predict_rows(PredictRequest(rows=[row]))

    def _read_descriptor(self, rows: list[Row], name: str) -> NDArray:
        reader, extractor = self._readers[name], self.model.extractors[name]
        records = get_field_values(rows, name)
        for index, record in enumerate(records):
            if isinstance(record, list) and len(record) == len(reader.names):
                records[index] = dict(zip(reader.names, record, strict=True))
            elif not isinstance(record, dict):
                raise InputError(
                    f"{format_location('rows', index, name)}: expected an array of "
                    f"{len(reader.names):,} values, or an object with a value for each column"
                )
        frame = reader.create_frame(reader.read_columns(records))
        features = extractor.columns.encode(frame, reader.context)
        features = np.where(np.isnan(features), extractor.fill_values, features)
        check_domain(extractor.distance, features, f"rows[*].{name}")
        return features


def _decode_field(value: Any, index: int) -> bytes:
    """Return the content of a valid image file. Each extractor converts it with its own scale."""
    location = format_location("rows", index, IMAGE_FIELD)
    try:
        content = b64decode(value.replace("\n", ""), validate=True)
    except AttributeError, ValueError:
        raise InputError(f"{location}: expected an image file as a base64 string") from None
    try:
        decode_raster(BytesIO(content))
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    return content
