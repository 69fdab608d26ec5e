import numpy as np
from scipy.signal import sawtooth

from manyfit import MLPRegressor
from manyfit.neural_network.embedding import InputKind


def test_each_input_kind_matches_its_formula():
    X = np.random.default_rng(0).lognormal(size=(300, 2)).astype(np.float32)
    X[::7, 1] = np.nan
    model = MLPRegressor((), bins=5, n_periodic_features=4, max_iter=3, random_state=0)
    network = model.fit(X, X[:, 0]).net_
    embedding = network.embedding

    z = (X[:, embedding.features] - embedding.centers) * embedding.scales
    formulas = {
        InputKind.SMOOTH_CLIP: z / np.sqrt(1 + (z / 3) ** 2),
        InputKind.BIN: z.clip(-0.5, 0.5),
        InputKind.PERIODIC: -sawtooth(2 * np.pi * np.nan_to_num(z), 0.5) * ~np.isnan(z),
        InputKind.MISSING: np.isnan(z),
    }
    assert set(embedding.kinds) == set(formulas)
    inputs = np.select([embedding.kinds == kind for kind in formulas], list(formulas.values()))
    outputs = np.nan_to_num(inputs * embedding.gains) @ model.coefs_[0] + model.intercepts_[0]
    expected = outputs[:, 0] * network.scale + network.shift
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-3)
