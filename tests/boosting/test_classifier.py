import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from manyfit import BoostedSVMClassifier, load, save
from manyfit.boosting.members import MemberExclusion, find_best_descriptor
from manyfit.flows.jobs.boost import BoostJob
from manyfit.parallel import JoblibExecutor

VIEWS = {"a": slice(0, 4), "b": slice(4, 8), "c": slice(8, 12)}
RULES = ["confidence", "discrete"]


def make_dataset(rows, seed, classes=4, noise=1.3):
    """Three views of the class centers, with independent noise."""
    centers = np.random.default_rng(7).normal(size=(classes, 12))
    y = np.arange(rows) % classes
    return centers[y] + np.random.default_rng(seed).normal(0, noise, (rows, 12)), y


(X, y), (X_test, y_test) = make_dataset(240, 0), make_dataset(2000, 1)


@parametrize_with_checks(
    [BoostedSVMClassifier(rule=rule, n_jobs=1) for rule in RULES],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "as AdaBoost: weights are not repeats"
    },
)
def test_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rule", RULES)
def test_ensemble_outperforms_every_descriptor(rule):
    model = BoostedSVMClassifier(VIEWS, rule=rule).fit(X, y)
    member_accuracy = (model.member_probabilities(X_test).argmax(axis=2) == y_test).mean(axis=1)
    assert model.score(X_test, y_test) > member_accuracy[:3].max() + 0.03
    assert model.weights_.sum() == pytest.approx(1) and model.weights_.min() >= 0


@pytest.mark.parametrize("rule", RULES)
def test_probabilities_are_calibrated(rule):
    probabilities = BoostedSVMClassifier(VIEWS, rule=rule).fit(X, y).predict_proba(X_test)
    is_correct = probabilities.argmax(axis=1) == y_test
    assert probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.06)


def test_each_confidence_round_lowers_the_loss():
    losses = [entry.loss for entry in BoostedSVMClassifier(VIEWS).fit(X, y).rounds_]
    assert len(losses) > 1 and losses[0] < np.log(4) and (np.diff(losses) < 0).all()


def test_first_discrete_step_matches_samme_on_the_out_of_fold_error():
    model = BoostedSVMClassifier(VIEWS, rule="discrete", n_estimators=3).fit(X, y)
    error = 1 - max(member.accuracy for member in model.members_)
    assert model.rounds_[0].step == pytest.approx(np.log((1 - error) / error) + np.log(4 - 1))
    refitted = model.learners_[1]
    assert not np.allclose(
        refitted.svm.coef, model.members_[refitted.member_index].classifier.svm.coef
    )


@pytest.mark.parametrize("rule", RULES)
def test_uninformative_and_duplicate_descriptors_change_no_prediction(rule):
    def append_columns(rows):
        noise = np.random.default_rng(len(rows)).normal(size=(len(rows), 20))
        return np.hstack([rows, noise, np.ones((len(rows), 1))])

    views = VIEWS | {"again": slice(0, 4), "noise": slice(12, 32), "constant": [32]}
    model = BoostedSVMClassifier(views, rule=rule).fit(append_columns(X), y)
    reference = BoostedSVMClassifier(VIEWS, rule=rule).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(append_columns(X_test)), reference.predict_proba(X_test)
    )
    assert [(member.exclusion_reason, member.duplicate_of) for member in model.members_[3:5]] == [
        (MemberExclusion.DUPLICATE, "a"),
        (MemberExclusion.UNINFORMATIVE, None),
    ]


def test_weak_descriptors_do_not_degrade_a_dominant_one():
    def make_mixed_dataset(rows, seed):
        (strong, labels), (weak, _) = (
            make_dataset(rows, seed, 10, 0.9),
            make_dataset(rows, seed + 9, 10, 2),
        )
        return np.hstack([strong, weak]), labels

    views = {"strong": slice(0, 12)} | {
        f"weak{index}": slice(index, index + 3) for index in (12, 15, 18, 21)
    }
    model, (X_new, y_new) = (
        BoostedSVMClassifier(views).fit(*make_mixed_dataset(300, 0)),
        make_mixed_dataset(2000, 1),
    )
    member_accuracy = np.mean(model.member_probabilities(X_new)[0].argmax(axis=1) == y_new)
    assert model.score(X_new, y_new) >= member_accuracy - 0.003


@pytest.mark.parametrize("rule", RULES)
def test_shuffled_labels_stay_at_chance_with_duplicate_rows(rule):
    shuffled = np.random.default_rng(0).permutation(y)
    model = BoostedSVMClassifier(VIEWS, rule=rule).fit(np.tile(X, (2, 1)), np.tile(shuffled, 2))
    assert max(member.accuracy for member in model.members_) < 0.34
    assert log_loss(y_test, model.predict_proba(X_test)) < np.log(4) + 0.1


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("sizes", [(1, 2, 20, 20), (1, 1, 1), (2, 2), (1, 9)])
def test_classes_of_one_or_two_items_are_learned(rule, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = make_dataset(len(sizes), 0, len(sizes), 0)[0][labels]
    random = np.random.default_rng(0)
    model = BoostedSVMClassifier(VIEWS, rule=rule)
    model.fit(rows + random.normal(0, 0.1, rows.shape), labels)
    assert (model.predict(rows + random.normal(0, 0.1, rows.shape)) == labels).all()


def test_balanced_class_weight_raises_minority_recall():
    is_included = (y == 0) | (y == 1) & (np.arange(len(y)) < 40)
    models = (BoostedSVMClassifier({"a": [0, 1, 2]}, class_weight=w) for w in (None, "balanced"))
    recalls = [
        np.mean(model.fit(X[is_included], y[is_included]).predict(X_test[1::4]) == 1)
        for model in models
    ]
    assert recalls[1] > recalls[0] + 0.05


def test_zero_weights_and_weight_scale_change_no_prediction():
    is_included = np.arange(len(y)) % 5 > 0
    weighted = BoostedSVMClassifier(VIEWS).fit(X, y, is_included / is_included.sum())
    reference = BoostedSVMClassifier(VIEWS).fit(X[is_included], y[is_included])
    np.testing.assert_allclose(
        weighted.predict_proba(X_test), reference.predict_proba(X_test), atol=1e-3
    )


def test_precomputed_views_match_their_features():
    def compute_distances(rows):
        return np.hstack(
            [cdist(rows[:, index], X[:, index], "cityblock") for index in VIEWS.values()]
        )

    views = {name: slice(240 * index, 240 * (index + 1)) for index, name in enumerate(VIEWS)}
    model = BoostedSVMClassifier(views, metric="precomputed").fit(compute_distances(X), y)
    reference = BoostedSVMClassifier(VIEWS, metric="l1").fit(X, y)
    assert np.mean(model.predict(compute_distances(X_test)) == reference.predict(X_test)) > 0.99


def test_result_does_not_depend_on_n_jobs():
    serial, parallel = (BoostedSVMClassifier(VIEWS, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert (serial.predict_proba(X_test) == parallel.predict_proba(X_test)).all()


def test_works_in_a_pipeline_under_grid_search():
    pipeline = make_pipeline(StandardScaler(), BoostedSVMClassifier(VIEWS))
    search = GridSearchCV(pipeline, {"boostedsvmclassifier__C": [1, 10]}, cv=2).fit(X, y)
    assert search.score(X_test, y_test) > 0.6


@pytest.mark.parametrize("rule", RULES)
def test_saved_model_has_identical_predictions(tmp_path, rule):
    model = BoostedSVMClassifier(VIEWS, rule=rule).fit(X, np.array(list("wxyz"))[y])
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert (loaded.predict_proba(X_test) == model.predict_proba(X_test)).all()
    assert (loaded.predict(X_test) == model.predict(X_test)).all()


@pytest.mark.parametrize(("name", "per_class"), [("mfeat", 20), ("leaves100", 5)])
def test_real_descriptors_combine_at_least_as_well_as_the_mean_kernel(shared_data, name, per_class):
    job = BoostJob(data=shared_data / name, train_per_class=per_class)
    collections, accuracies = job.read_collections(), []
    for seed in range(10):
        train, test = job.draw_split(*collections, seed).take_collections()
        extracted = [train.extract_descriptor(view, test) for view in train.descriptor_names]
        descriptors = [descriptor.train for descriptor in extracted]
        features = {descriptor.train.name: descriptor.test_features for descriptor in extracted}
        model = BoostedSVMClassifier(random_state=seed).set_input_layout(descriptors)
        model.fit_descriptors(descriptors, train.labels, JoblibExecutor())
        predictions = model.classes_[model.member_probabilities(features).argmax(axis=2)]
        baselines = predictions[[find_best_descriptor(model.members_), len(descriptors)]]
        accuracies.append([model.score(features, test.labels), *(baselines == test.labels).mean(1)])
    ensemble, best_single, mean_kernel = np.mean(accuracies, axis=0)
    assert ensemble >= best_single + 0.015
    assert ensemble >= mean_kernel - 0.003
