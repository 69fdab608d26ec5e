"""Training MLPs and bags, against scikit-learn and JAX: equal layers, rows, batches and epochs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import jax
lazy import jax.numpy as jnp
lazy from sklearn.datasets import make_friedman1
lazy from sklearn.ensemble import BaggingRegressor
lazy from sklearn.neural_network import MLPRegressor
lazy from sklearn.pipeline import make_pipeline

import manyfit
from benchmarks.case import Case, Workload

TEST_ROW_COUNT = 500
PAPER_ROW_COUNT = 2874


@dataclass(frozen=True)
class NetworkConfig:
    """A bag of MLPs with one hidden layer, in terms that every library supports."""

    feature_count: int
    unit_count: int
    member_count: int
    epoch_count: int
    sample_fraction: float = 1.0  # of the rows, for each member
    batch_size: int = 200
    activation: str = "relu"
    solver: str = "adam"
    learning_rate: float = 1e-3

    def get_parameters(self) -> dict[str, Any]:
        """Return the parameters of manyfit's and of scikit-learn's `MLPRegressor`."""
        return {
            "hidden_layer_sizes": (self.unit_count,),
            "activation": self.activation,
            "solver": self.solver,
            "learning_rate_init": self.learning_rate,
            "momentum": 0.0,
            "alpha": 0.0,
            "batch_size": self.batch_size,
            "max_iter": self.epoch_count,
            "n_iter_no_change": self.epoch_count,
            "random_state": 0,
        }


PAPER = NetworkConfig(20, 30, 40, 100, 2000 / PAPER_ROW_COUNT, 32, "logistic", "sgd", 0.05)
MEDIUM = NetworkConfig(50, 128, 16, 10, sample_fraction=0.8)
WIDE = NetworkConfig(256, 512, 4, 5)

type ModelFactory = Callable[[NetworkConfig], Any]


def make_dataset(row_count: int, feature_count: int) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return X, y, X_test and y_test of Friedman's first problem, standardized and in float32."""
    X, y = make_friedman1(row_count + TEST_ROW_COUNT, feature_count, noise=1, random_state=0)
    X, y = (((array - array.mean(0)) / array.std(0)).astype(np.float32) for array in (X, y))
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def create_manyfit_model(config: NetworkConfig) -> Any:
    """Return the bag, or the MLP if `config` has one member."""
    network = manyfit.MLPRegressor(**config.get_parameters())
    network.fit(np.eye(2), [0, 1])  # loads the kernels, as an import loads a peer's compiled code
    if config.member_count == 1:
        return network
    return manyfit.BaggedRegressor(
        network, config.member_count, max_samples=config.sample_fraction, random_state=0
    )


def create_scikit_learn_model(config: NetworkConfig) -> Any:
    """Return the bag, or the MLP if `config` has one member."""
    warnings.simplefilter("ignore")
    network = MLPRegressor(**config.get_parameters())
    if config.member_count == 1:
        return network
    # A bare MLP would receive every row, some with weight 0. A pipeline receives only its sample.
    return BaggingRegressor(
        make_pipeline(network),
        config.member_count,
        max_samples=config.sample_fraction,
        bootstrap=False,
        n_jobs=-1,
        random_state=0,
    )


def prepare_fit(create_model: ModelFactory, config: NetworkConfig, row_count: int) -> Workload:
    """Fit, and return the test MSE."""
    X, y, X_test, y_test = make_dataset(row_count, config.feature_count)
    model = create_model(config)
    return lambda: np.mean((model.fit(X, y).predict(X_test) - y_test) ** 2)


def prepare_jax_fit(config: NetworkConfig, row_count: int) -> Workload:
    """Train all members in one compiled `vmap`. Compilation is not timed."""
    X, y, X_test, y_test = map(jnp.asarray, make_dataset(row_count, config.feature_count))
    sample_size = int(config.sample_fraction * row_count + 1e-6)
    step_count, member_count = sample_size // config.batch_size, config.member_count
    activate = jax.nn.relu if config.activation == "relu" else jax.nn.sigmoid

    def predict(layers: Any, X: Any) -> Any:
        (hidden_weights, hidden_bias), (output_weights, output_bias) = layers
        return (activate(X @ hidden_weights + hidden_bias) @ output_weights + output_bias)[:, 0]

    def compute_loss(layers: Any, batch: Any) -> Any:
        return jnp.mean((predict(layers, X[batch]) - y[batch]) ** 2) / 2

    def run_step(state: Any, batch: Any) -> Any:
        layers, first_moment, second_moment, step = state
        update = gradient = jax.grad(compute_loss)(layers, batch)
        step_size = config.learning_rate
        if config.solver == "adam":
            first_moment = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first_moment, gradient)
            second_moment = jax.tree.map(
                lambda v, g: 0.999 * v + 0.001 * g * g, second_moment, gradient
            )
            step_size *= jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            update = jax.tree.map(
                lambda m, v: m / (jnp.sqrt(v) + 1e-8), first_moment, second_moment
            )
        layers = jax.tree.map(lambda w, d: w - step_size * d, layers, update)
        return (layers, first_moment, second_moment, step + 1), None

    run_epoch = jax.jit(jax.vmap(lambda state, batches: jax.lax.scan(run_step, state, batches)[0]))
    predict_members = jax.jit(jax.vmap(predict, (0, None)))

    def fit_members(epoch_count: int = config.epoch_count) -> float:
        rng, layers = np.random.default_rng(0), []
        for shape in pairwise([config.feature_count, config.unit_count, 1]):
            bound = np.sqrt((6 if config.activation == "relu" else 2) / sum(shape))
            arrays = (rng.uniform(-bound, bound, (member_count, *s)) for s in (shape, shape[1:]))
            layers.append([jnp.asarray(array, jnp.float32) for array in arrays])
        zeros = jax.tree.map(jnp.zeros_like, layers)
        state = (layers, zeros, zeros, jnp.ones(member_count))
        samples = np.array(
            [rng.permutation(row_count)[:sample_size] for _ in range(member_count)], np.int32
        )
        for _ in range(epoch_count):  # on a CPU, NumPy shuffles faster than JAX
            order = rng.permuted(samples, axis=1)[:, : step_count * config.batch_size]
            state = run_epoch(state, order.reshape(member_count, step_count, config.batch_size))
        return float(jnp.mean((predict_members(state[0], X_test).mean(axis=0) - y_test) ** 2))

    fit_members(epoch_count=1)
    return fit_members


def prepare_sgemm(config: NetworkConfig, row_count: int) -> Workload:
    """Multiply large square matrices in BLAS, with as many operations as training needs."""
    # The forward pass and the weight gradients of both layers, and backpropagation in the second.
    operations_per_row = 4 * config.feature_count * config.unit_count + 6 * config.unit_count
    operation_count = operations_per_row * row_count * config.epoch_count * config.member_count
    dimension = round((operation_count / 2) ** (1 / 3))
    matrix = np.random.default_rng(0).random((dimension, dimension), np.float32)
    product = matrix @ matrix

    def multiply_matrices() -> None:
        np.matmul(matrix, matrix, out=product)

    return multiply_matrices


SCIKIT_LEARN, JAX, SGEMM = "scikit-learn", "JAX vmap", "sgemm alone"
PEER_SETUPS: dict[str, Callable[[NetworkConfig, int], Workload]] = {
    SCIKIT_LEARN: partial(prepare_fit, create_scikit_learn_model),
    JAX: prepare_jax_fit,
    SGEMM: prepare_sgemm,
}


def create_case(
    name: str, config: NetworkConfig, row_count: int, peer_names: list[str], **options: Any
) -> Case:
    setup = partial(prepare_fit, create_manyfit_model, config)
    peers = {peer: partial(PEER_SETUPS[peer], config) for peer in peer_names}
    return Case(name, "estimator", row_count, setup, peers, smoke_size=300, **options)


CASES = [
    create_case("one small MLP", NetworkConfig(20, 100, 1, 50), 2000, [SCIKIT_LEARN], growth=10),
    create_case("one MLP of 128 units", NetworkConfig(50, 128, 1, 5), 200_000, [SCIKIT_LEARN]),
    create_case("paper recipe", PAPER, PAPER_ROW_COUNT, [SCIKIT_LEARN], goal=100, growth=10),
    create_case("paper recipe vs. JAX", PAPER, PAPER_ROW_COUNT, [JAX], goal=8),
    create_case("16 MLPs of 128 units", MEDIUM, 50_000, [SCIKIT_LEARN, JAX]),
    create_case("4 MLPs of 512 units", WIDE, 20_000, [SCIKIT_LEARN, JAX]),
    create_case("4 MLPs of 512 units vs. sgemm", WIDE, 20_000, [SGEMM], goal=0.75),
]
