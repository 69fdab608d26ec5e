import numpy as np
import pytest

from manyfit.neural_network.regularization import (
    MAX_STRENGTH,
    MIN_STRENGTH,
    CheckpointSelector,
    RegularizationController,
)


@pytest.mark.parametrize(
    ("train_loss", "validation_loss", "expected"),
    [(0.5, 1.1, 1.6), (0.5, 0.95, 1.0), (0.5, 0.6, 0.6), (1.2, 1.2, 0.6)],
    ids=["overfitting", "marginal", "generalizing", "underfitting"],
)
def test_strength_responds_to_change_in_losses(train_loss, validation_loss, expected):
    controller = RegularizationController()
    controller.record_losses(1.0, 1.0)
    controller.record_losses(train_loss, validation_loss)
    assert controller.strength == expected


@pytest.mark.parametrize(("slope", "expected"), [(0.01, MAX_STRENGTH), (-0.01, MIN_STRENGTH)])
def test_strength_is_bounded(slope, expected):
    controller = RegularizationController()
    for index in range(20):
        controller.record_losses(1 - 0.01 * index, 1 + slope * index)
    assert controller.strength == expected


@pytest.mark.parametrize(("excess", "expected"), [(0.09, "second"), (0.11, "first")])
def test_later_checkpoint_is_selected_within_one_standard_error(excess, expected):
    differences = np.tile([1.0, -1.0], 50)  # the standard error of the mean is 0.1
    selector = CheckpointSelector(np.ones(100))
    selector.add_checkpoint("first", np.full(100, 2.0))
    selector.add_checkpoint("second", 2 + excess + differences)
    assert (selector.network, selector.best_loss) == (expected, pytest.approx(2))


def test_checkpoint_selection_uses_sample_weights():
    selector = CheckpointSelector(np.array([99.0, 1.0]))
    selector.add_checkpoint("first", np.array([1.0, 9.0]))
    selector.add_checkpoint("second", np.array([2.0, 0.0]))
    assert selector.network == "first"
