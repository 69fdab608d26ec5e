"""Compiling kernels in subprocesses."""

from sklearn.datasets import load_iris

from manyfit import BaggedClassifier
from manyfit.flows.precompilation import KERNEL_GROUPS, compile_in_background, list_missing_groups
from manyfit.neural_network.backward import run_training_steps
from manyfit.neural_network.forward import predict_stack


def test_a_compiled_group_is_no_longer_missing():
    name = "network prediction"
    KERNEL_GROUPS[name].get_marker_path().unlink(missing_ok=True)
    assert name in list_missing_groups("bag")
    assert name not in list_missing_groups("boost")
    with compile_in_background([name]) as (process,):
        assert process.communicate() == ("", None)
    assert name not in list_missing_groups("bag")


def test_a_bag_calls_the_signatures_that_the_workloads_compile():
    for name in ("network training", "network prediction"):
        KERNEL_GROUPS[name].run_workload()
    X, y = load_iris(return_X_y=True)
    BaggedClassifier(n_estimators=2, recipe="nets", max_iter=2).fit(X, y).predict(X)
    assert len(run_training_steps.signatures) == len(predict_stack.signatures) == 1
