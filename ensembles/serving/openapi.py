"""The OpenAPI document of a served model."""

from typing import Any

from pydantic import TypeAdapter

from manyfit.drift.monitor import DriftKind
from manyfit.serving.predictor import Predictor
from manyfit.serving.request import (
    JsonSchema,
    PredictRequest,
)
from manyfit.version import __version__

_NUMBER, _STRING = {"type": "number"}, {"type": "string"}


def create_openapi_document(predictor: Predictor, *, requires_token: bool) -> dict[str, Any]:
    """Return an OpenAPI 3.1 document whose `Row` schema has the model's columns."""
    request = TypeAdapter(PredictRequest).json_schema()
    request["properties"]["rows"] = _create_array_schema("Row")
    findings = _create_array_schema("DriftFinding")
    schemas = {
        "Row": predictor.get_row_schema(),
        "PredictRequest": request,
        "Prediction": _create_prediction_schema(predictor.model),
        "PredictResponse": _create_object_schema(predictions=_create_array_schema("Prediction")),
        "DriftFinding": _create_object_schema(
            column=_STRING,
            kind={"enum": list(DriftKind)},
            rate=_NUMBER,
            training_rate=_NUMBER,
            message=_STRING,
        ),
        "DriftReport": _create_object_schema(rows={"type": "integer"}, drift=findings),
        "Health": _create_object_schema(status=_STRING, model=_STRING, stale={"type": "boolean"}),
        "Error": _create_object_schema(detail=_STRING),
    }
    schemas["PredictResponse"]["properties"]["drift"] = findings
    predict = _create_operation("predict", "Predict rows.", "PredictResponse")
    predict["requestBody"] = {"required": True, "content": _create_content("PredictRequest")}
    predict["responses"] |= {
        "413": {"description": "The body is too large."},
        "422": {"description": "A field is invalid.", "content": _create_content("Error")},
    }
    health = _create_operation("get_health", "Name the served model.", "Health")
    health["security"] = []
    drift = _create_operation("get_drift", "Test the recent rows for drift.", "DriftReport")
    return {
        "openapi": "3.1.0",
        "info": {"title": "manyfit", "version": __version__},
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": health},
            "/drift": {"get": drift},
        },
        "security": [{"token": []}] if requires_token else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _create_prediction_schema(model: Any) -> JsonSchema:
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    schema = _create_object_schema(prediction={"enum": classes} if classes else _NUMBER)
    schema["properties"] |= {f"probability_{label}": _NUMBER for label in classes}
    return schema | {"description": "Any further keys are also columns of `manyfit predict`."}


def _create_operation(identifier: str, summary: str, response_name: str) -> dict[str, Any]:
    response = {"description": "Success.", "content": _create_content(response_name)}
    return {"operationId": identifier, "summary": summary, "responses": {"200": response}}


def _create_content(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": _create_reference(name)}}


def _create_array_schema(item_name: str) -> JsonSchema:
    return {"type": "array", "items": _create_reference(item_name)}


def _create_reference(name: str) -> JsonSchema:
    return {"$ref": f"#/components/schemas/{name}"}


def _create_object_schema(**properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}
