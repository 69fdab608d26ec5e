"""Planning a bag: validating its input, fitting the preprocessing, and listing the members."""

import math
import time
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_array, check_consistent_length, check_random_state, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from manyfit.bagging.features.one_hot import OneHotEncoding
from manyfit.bagging.features.preprocessing import (
    FeatureTable,
    Preprocessor,
    is_pairwise,
    reads_raw_table,
)
from manyfit.bagging.features.text import TextVectorizer
from manyfit.bagging.members import MemberContext, compute_output_bounds
from manyfit.bagging.recipes import (
    FOLD_COUNT,
    MemberSpec,
    create_template,
    get_sample_fraction,
    list_members,
)
from manyfit.bagging.sampling import SamplingOptions, assign_groups
from manyfit.bagging.scoring import ScoreFunction, create_score_function
from manyfit.bagging.sources.base import LabeledFeatures, Labeling, TableSource, TrainingRows
from manyfit.bagging.trend import TimeTrend
from manyfit.drift.profile import DataProfile
from manyfit.errors import InputError
from manyfit.inputs.column import ColumnKind
from manyfit.inputs.frames import as_labels, as_table
from manyfit.inputs.schema import ColumnOverrides, TableSchema
from manyfit.inputs.time_order import SplitRequest, assign_time_blocks, choose_split
from manyfit.neural_network.estimators import BaseMLP
from manyfit.validation import validate_parameters, validate_sample_weight

_MAX_THIRD_PARTY_CATEGORIES = 256  # of one feature
_FITTING_TIME_FRACTION = 0.85  # of a time limit; the rest is for out-of-bag predictions


@dataclass(frozen=True)
class BaggingPlan:
    """Everything that is decided before members are fitted."""

    context: MemberContext
    members: list[MemberSpec]
    preprocessor: Preprocessor
    classes: NDArray | None
    column_count: int  # of the user's table
    column_names: NDArray | None
    sample_size: int
    score: ScoreFunction | None
    rows: LabeledFeatures  # all training rows, or a sample of a large table
    profile: DataProfile | None


def plan_members(bag: Any, source: TableSource) -> BaggingPlan:
    """Return the plan for fitting the unfitted estimator `bag` on `source`."""
    start_time = time.time()
    validate_parameters(bag)
    template = create_template(bag)
    y, classes = _encode_target(source.rows.y, is_classifier(bag))
    score = create_score_function(bag.scoring, classes)
    X, weights = as_table(source.rows.X), source.rows.sample_weight
    weights = None if weights is None else validate_sample_weight(weights, len(y))
    labeling = Labeling(classes, _compute_class_weights(bag, y, classes, weights))
    raw_rows = replace(source.rows, X=X, y=y, sample_weight=labeling.weight_rows(y, weights))
    preprocessor, rows, trend = _preprocess_rows(bag, template, raw_rows, labeling.class_count)
    row_count = source.count_rows(rows)
    size = _resolve_sample_size(bag, row_count)
    seed = int(check_random_state(bag.random_state).randint(2**31 - 1))
    options = SamplingOptions(size, bool(bag.bootstrap), seed)
    sampler = source.create_sampler(preprocessor, labeling, rows, options)
    omits_rows = sampler.row_sampler is None or options.bootstrap or size < row_count
    weights = rows.dataset.sample_weight
    # Weighting the members takes about as long as planning has taken: both pass over all rows.
    reserved_seconds = time.time() - start_time
    fitting_seconds = _FITTING_TIME_FRACTION * (bag.time_limit or math.inf) - reserved_seconds
    context = MemberContext(
        sampler,
        compute_output_bounds(y if weights is None else y[weights > 0], classes is not None),
        is_mixed=template is None,
        trend=trend,
        deadline=start_time + fitting_seconds,
    )
    # Small samples would leave rows unused if shared, and overlap out of bag without sharing.
    shares_samples = FOLD_COUNT * size >= row_count
    members = list_members(
        bag, template, has_out_of_bag_rows=omits_rows, shares_samples=shares_samples
    )
    names = getattr(X, "columns", ())
    has_names = len(names) > 0 and all(isinstance(name, str) for name in names)
    column_names = np.asarray(names, object) if has_names else None
    profile = DataProfile.fit(preprocessor.schema, X) if preprocessor.schema else None
    return BaggingPlan(
        context,
        members,
        preprocessor,
        classes,
        X.shape[1],
        column_names,
        size,
        score,
        rows,
        profile,
    )


def _encode_target(y: Any, is_classification: bool) -> tuple[NDArray, NDArray | None]:
    """Return the target as values or class indices, and the classes."""
    if y is None:
        raise InputError("a bag requires y to be passed, but the target y is None")
    y = as_labels(y)
    if not is_classification:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), None
    check_classification_targets(y)
    classes, indices = np.unique(y, return_inverse=True)
    return indices, classes


def _compute_class_weights(
    bag: Any, y: NDArray, classes: NDArray | None, sample_weight: NDArray | None
) -> NDArray | None:
    if bag.class_weight is None:
        return None
    if classes is None:
        raise InputError("--class-weight applies to classification; use --sample-weight instead")
    weights = compute_class_weight(
        bag.class_weight, classes=classes, y=classes[y], sample_weight=sample_weight
    )
    return np.nan_to_num(weights, posinf=0)  # a class may have only rows of weight 0


def _preprocess_rows(
    bag: Any, template: Any, raw: TrainingRows, class_count: int
) -> tuple[Preprocessor, LabeledFeatures, TimeTrend | None]:
    """Fit the preprocessor, apply it to `raw`, and fit the trend of a table in time order."""
    preprocessor, text = _fit_preprocessor(bag, template, raw)
    features, groups = preprocessor.transform(raw.X), raw.groups
    check_consistent_length(features.dense, raw.y, groups)
    time_feature = _find_time_feature(bag, preprocessor.schema, raw, class_count)
    if time_feature is not None:
        groups = assign_time_blocks(features.dense[:, time_feature])
    tables = [features.dense, pd.DataFrame(text)] if text else [features.dense]
    groups = assign_groups(tables, raw.y, groups, raw.sample_weight)
    targets = (raw.y, class_count, raw.sample_weight, groups)
    rows, schema = (
        LabeledFeatures.from_features(preprocessor, features, *targets),
        preprocessor.schema,
    )
    is_third_party = template is not None and not isinstance(template, BaseMLP)
    if schema is None or not (is_third_party or time_feature is not None):
        return preprocessor, rows, None
    active_rows = rows.dataset.take(np.flatnonzero(groups >= 0))
    if is_third_party:
        impute = not get_tags(template).input_tags.allow_nan
        encoding = OneHotEncoding.fit(active_rows, _MAX_THIRD_PARTY_CATEGORIES, impute=impute)
        preprocessor = replace(preprocessor, one_hot_encoding=encoding)
        features = FeatureTable(encoding.transform(features.dense), features.text)
        return preprocessor, LabeledFeatures.from_features(preprocessor, features, *targets), None
    assert time_feature is not None
    is_date = schema.used_columns[schema.feature_columns[time_feature]].kind == ColumnKind.DATE
    return preprocessor, rows, TimeTrend.fit(active_rows, time_feature, is_date=is_date)


def _fit_preprocessor(
    bag: Any, template: Any, raw: TrainingRows
) -> tuple[Preprocessor, dict[str, NDArray]]:
    """Return the preprocessor, and the text columns."""
    if reads_raw_table(template):
        if is_pairwise(template) and raw.X.shape[0] != raw.X.shape[1]:
            raise InputError(f"a precomputed X must be square, not {raw.X.shape}")
        return Preprocessor(None, is_pairwise=is_pairwise(template)), {}
    overrides = {field.name: getattr(bag, field.name) for field in fields(ColumnOverrides)}
    schema = TableSchema.infer(raw.X, raw.file_schema, ColumnOverrides(**overrides))
    text = schema.read_text(raw.X)
    return Preprocessor(schema, TextVectorizer.fit(text.values()) if text else None), text


def _find_time_feature(
    bag: Any, schema: TableSchema | None, raw: TrainingRows, class_count: int
) -> int | None:
    """Return the feature that out-of-bag blocks follow, or None if rows are sampled at random."""
    time_column = bag.time
    if schema and isinstance(time_column, Integral) and 0 <= int(time_column) < len(schema.columns):
        time_column = schema.columns[time_column].name
    request, choice = SplitRequest(bag.split, time_column), raw.split
    if schema is None:
        if request.requires_time:
            raise InputError("`time` needs an estimator that does not select columns itself")
        return None
    has_dates = any(column.kind == ColumnKind.DATE for column in schema.used_columns)
    if choice is None and (has_dates or request.requires_time):
        choice = choose_split(
            request,
            schema.parse_table(raw.X),
            raw.y,
            is_classification=class_count > 0,
            has_groups=raw.groups is not None,
        )
    if choice is None or choice.time_column is None:
        return None
    names = [column.name for column in schema.used_columns]
    return int(np.argmax(schema.feature_columns == names.index(choice.time_column)))


def _resolve_sample_size(bag: Any, row_count: int) -> int:
    max_samples = bag.max_samples or get_sample_fraction(bag)
    if not isinstance(max_samples, Integral):
        return int(max(1, max_samples * row_count + 1e-6))
    if int(max_samples) > row_count and not bag.bootstrap:
        raise InputError(
            f"{max_samples:,} rows per member, but there are only {row_count:,} training rows; "
            "request fewer, or sample with replacement"
        )
    return int(max_samples)
