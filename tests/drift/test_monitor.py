import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from manyfit import BaggedRegressor, load, save
from manyfit.drift.monitor import MIN_ROWS, DriftKind, DriftMonitor
from manyfit.drift.profile import DataProfile
from manyfit.inference.files import predict_file
from manyfit.inputs.schema import ColumnOverrides, TableSchema


def make_table(row_count, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": random.lognormal(10, 1, row_count),
            "gain": random.exponential(100, row_count) * (random.random(row_count) < 0.08),
            "age": np.where(
                random.random(row_count) < 0.1, np.nan, random.integers(18, 90, row_count)
            ),
            "member": random.random(row_count) < 0.3,
            "city": random.choice(["Oslo", "Lima", "Pune"], row_count, p=[0.6, 0.3, 0.1]),
            "shop": [f"shop {number}" for number in random.zipf(1.3, row_count)],
            "sold": pd.Timestamp("2020")
            + pd.to_timedelta(random.integers(900, size=row_count), "D"),
        }
    )


def fit_profile(train):
    schema = TableSchema.infer(train, overrides=ColumnOverrides(categorical=["shop"]))
    return schema, DataProfile.fit(schema, train)


@pytest.fixture(scope="module")
def reference():
    return fit_profile(make_table(3000, 0))


def detect_drift(reference, *batches):
    monitor = DriftMonitor(*reference)
    for batch in batches:
        monitor.update(monitor.schema.parse_table(batch))
    return monitor.detect_drift()


@pytest.mark.parametrize("train_rows", [60, 1000])
@pytest.mark.parametrize("new_rows", [MIN_ROWS, 300, 5000])
def test_fresh_samples_raise_no_alarm(train_rows, new_rows):
    for seed in range(8):
        reference = fit_profile(make_table(train_rows, seed))
        assert detect_drift(reference, make_table(new_rows, 100 + seed)) == []


@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("income", lambda values: values / 1000, DriftKind.DISTRIBUTION),
        ("income", lambda values: values * 1.6, DriftKind.DISTRIBUTION),
        ("gain", lambda values: values * 100, DriftKind.DISTRIBUTION),
        ("member", lambda values: ~values, DriftKind.DISTRIBUTION),
        ("city", lambda values: values.replace("Oslo", "Pune"), DriftKind.DISTRIBUTION),
        ("city", lambda values: values.replace("Pune", "Poona"), DriftKind.UNSEEN_CATEGORIES),
        ("age", lambda values: values.mask(values.index % 2 == 0), DriftKind.MISSING_RATE),
        ("city", lambda values: None, DriftKind.MISSING_RATE),
        ("sold", lambda values: values.mask(values.index % 5 == 0), DriftKind.MISSING_RATE),
    ],
)
def test_only_the_changed_column_is_reported(reference, column, change, kind):
    table = make_table(1000, 1)
    findings = detect_drift(reference, table.assign(**{column: change(table[column])}))
    assert [(finding.column, finding.kind) for finding in findings] == [(column, kind)]


def test_finding_states_the_rates_and_the_unseen_category(reference):
    table = make_table(200, 1)
    table.loc[:49, "city"] = "Atlantis"
    finding = detect_drift(reference, table)[0]
    assert (finding.rate, finding.training_rate) == (0.25, 0)
    assert finding.message == (
        'drift in column "city": 25% of the values are unseen categories, such as "Atlantis", '
        "compared with 0% in training"
    )


def test_other_spellings_and_later_dates_are_not_drift(reference):
    table = make_table(500, 1)
    changed = table.assign(city=table.city.str.upper(), sold=table.sold + pd.Timedelta(days=2000))
    assert detect_drift(reference, changed) == []


def test_few_rows_raise_no_alarm(reference):
    assert detect_drift(reference, make_table(MIN_ROWS - 1, 1).assign(income=-1.0)) == []


def test_findings_do_not_depend_on_the_batches(reference):
    table = make_table(400, 1).assign(income=1.0, city="Atlantis")
    findings = detect_drift(reference, table)
    assert len(findings) == 2
    assert detect_drift(reference, table[:5], table[5:390], table[390:]) == findings


def test_profile_size_is_bounded():
    _, profile = fit_profile(make_table(30_000, 0))
    assert max(len(column.counts) for column in profile.columns) == 32


def test_predict_warns_of_drift_with_the_stored_profile(tmp_path):
    train, table = (make_table(500, seed)[["income", "city"]] for seed in (0, 1))
    save(BaggedRegressor(Ridge(), 2).fit(train, train.income), tmp_path / "model.manyfit")
    assert load(tmp_path / "model.manyfit").profile_.row_count == 500

    def list_warnings(table):
        table.to_csv(tmp_path / "new.csv", index=False)
        messages = []
        paths = (tmp_path / name for name in ("model.manyfit", "new.csv", "out.csv"))
        predict_file(*paths, warn=messages.append)
        return messages

    assert list_warnings(table) == []
    (message,) = list_warnings(table.assign(income=table.income / 1000))
    assert message.startswith('drift in column "income": 100% of the values are below')
