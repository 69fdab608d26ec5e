import numpy as np
import pandas as pd

from manyfit.reports.drift import describe_changes, profile_columns


def make_table(seed, row_count=2000):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(size=row_count) for name in ("price", "age", "removed")}
    return pd.DataFrame(columns | {"town": rng.choice(["a", "b", "c"], row_count)})


def test_another_sample_of_the_same_data_shows_no_change():
    assert (
        describe_changes(
            profile_columns(make_table(0)), profile_columns(make_table(1, row_count=100))
        )
        == []
    )


def test_each_kind_of_change_is_named():
    current = make_table(1).drop(columns="removed").assign(extra=1, town="a")
    current["price"] += 1
    current.loc[:999, "age"] = np.nan
    text = "\n".join(describe_changes(profile_columns(make_table(0)), profile_columns(current)))
    for expected in (
        '"removed" is missing',
        '"extra" is new',
        '"price" has shifted: its mean',
        "missing rate went from 0% to 50%",
    ):
        assert expected in text
    assert '"town" has shifted' in text
