import json

import numpy as np
import pandas as pd


def make_houses(row_count, seed):
    random = np.random.default_rng(seed)
    days = pd.to_timedelta(random.integers(900, size=row_count), "D")
    X = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(row_count)],
            "area": random.uniform(30, 200, row_count).round(1),
            "garden": random.random(row_count) < 0.5,
            "roof": random.choice(["tin", "tile", "slate"], row_count),
            "sold": (pd.Timestamp("2020") + days).strftime("%Y-%m-%d"),
        }
    )
    y = X.area + 30 * (X.roof == "slate") + random.normal(0, 5, row_count)
    return X.assign(area=X.area.mask(X.index % 9 == 1)), y


def convert_to_rows(table):
    return json.loads(table.to_json(orient="records", double_precision=15))
