"""The members that boosting selects from: an SVM per descriptor, and SVMs on mean kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.boosting.solvers import ExactKernel, MemberKernel
from manyfit.multiview.collection import Descriptor
from manyfit.multiview.low_rank import LowRankKernel
from manyfit.multiview.views import View, submit_view
from manyfit.parallel import Executor, ResultCache
from manyfit.svm.calibrated import CalibratedSVM, calibrate_svm
from manyfit.svm.calibration import CalibrationTargets
from manyfit.svm.cross_validation import (
    NO_FOLD,
    CrossValidationResult,
    build_holdout_targets,
)
from manyfit.svm.multiclass import SVMProblem

_MIN_Z_SCORE = 3.0  # above chance, for a descriptor to be informative
_DUPLICATE_CORRELATION = 0.9999  # between two kernels
_SIGNATURE_ROWS = 200


class MemberKind(StrEnum):
    """A member's kernel. The values of the mean kinds are those members' names."""

    DESCRIPTOR = "descriptor"
    MEAN_KERNEL = "mean kernel"
    FILTERED_MEAN_KERNEL = "mean of useful kernels"  # without the excluded descriptors


class MemberExclusion(StrEnum):
    """Why boosting does not consider a member."""

    UNINFORMATIVE = "uninformative"
    DUPLICATE = "duplicate"
    HAS_EXCLUDED_DESCRIPTOR = "has_excluded_descriptor"


@dataclass(frozen=True)
class BoostingPlan:
    """What all members share: the labels, weights and folds of the training rows."""

    classes: NDArray
    problem: SVMProblem
    folds: NDArray
    C: float | None  # None: selected by cross-validation
    center_indices: NDArray | None = None  # the rows of the low-rank solver; None: exact solver

    @property
    def is_holdout(self) -> NDArray[np.bool_]:
        """The mask of the rows that have out-of-fold scores."""
        return self.folds != NO_FOLD

    def build_targets(self) -> CalibrationTargets:
        """Return the targets of the held-out rows."""
        return build_holdout_targets(self.problem, self.folds)


@dataclass(frozen=True)
class SVMMember:
    """Calibrated one-vs-rest SVMs on one kernel. Compare the enums with `==`: they load as str."""

    kind: MemberKind
    view_names: tuple[str, ...]  # the descriptors whose kernels are averaged
    classifier: CalibratedSVM
    exclusion_reason: MemberExclusion | None = None
    duplicate_of: str | None = None  # the descriptor, for `MemberExclusion.DUPLICATE`

    @property
    def name(self) -> str:
        """The descriptor's name, or that of the mean kernel."""
        return self.view_names[0] if self.kind == MemberKind.DESCRIPTOR else str(self.kind)

    @property
    def C(self) -> float:
        """The value of C that was used."""
        return self.classifier.C

    @property
    def accuracy(self) -> float:
        """The out-of-fold accuracy, or NaN if no row could be held out."""
        return self.classifier.accuracy


@dataclass(frozen=True)
class MemberState:
    """A member, with the training state that boosting needs and the model does not keep."""

    member: SVMMember
    kernel: MemberKernel | None  # released when the member is excluded
    cross_validation: CrossValidationResult

    def mark_excluded(self, reason: MemberExclusion, duplicate_of: str | None = None) -> Self:
        """Return this state with the member excluded from boosting."""
        member = replace(self.member, exclusion_reason=reason, duplicate_of=duplicate_of)
        return replace(self, member=member, kernel=None)


def fit_descriptor_member(
    plan: BoostingPlan,
    descriptor: Descriptor,
    executor: Executor,
    result_cache: ResultCache | None = None,
) -> tuple[View, MemberState]:
    """Fit the view of `descriptor` and its SVMs. The low-rank solver uses `result_cache`."""
    kernel: MemberKernel
    if plan.center_indices is None:
        view, matrix = submit_view(descriptor, executor)
        kernel = ExactKernel(matrix)
    else:
        kernel = LowRankKernel.from_descriptor(
            descriptor, plan.center_indices, executor, result_cache
        )
        (view,) = kernel.views
    return view, _fit_member(plan, MemberKind.DESCRIPTOR, (view.name,), kernel, executor)


def add_mean_kernel_members(
    plan: BoostingPlan, states: Sequence[MemberState], executor: Executor
) -> list[MemberState]:
    """Exclude uninformative and duplicate descriptors, and append the mean-kernel members.

    The mean of all kernels is always fitted, as a baseline. If it has an excluded descriptor,
    boosting uses the mean of the other kernels, so an excluded descriptor affects no prediction.
    """
    if len(states) == 1:
        return list(states)
    result = _filter_descriptors(plan, states, executor)
    included = [state for state in result if not state.member.exclusion_reason]
    result.append(_fit_mean_kernel_member(plan, MemberKind.MEAN_KERNEL, states, executor))
    if len(included) < len(states):
        result[-1] = result[-1].mark_excluded(MemberExclusion.HAS_EXCLUDED_DESCRIPTOR)
        if len(included) > 1:
            kind = MemberKind.FILTERED_MEAN_KERNEL
            result.append(_fit_mean_kernel_member(plan, kind, included, executor))
    return result


def find_best_descriptor(members: Sequence[SVMMember]) -> int:
    """Return the index of the descriptor with the best out-of-fold accuracy, then log loss."""
    return min(
        (index for index, member in enumerate(members) if member.kind == MemberKind.DESCRIPTOR),
        key=lambda index: (-round(members[index].accuracy, 9), members[index].classifier.log_loss),
    )


def _fit_mean_kernel_member(
    plan: BoostingPlan, kind: MemberKind, states: Sequence[MemberState], executor: Executor
) -> MemberState:
    first, *others = (state.kernel for state in states if state.kernel)
    kernel = first.average_with(others, executor)
    return _fit_member(plan, kind, tuple(state.member.name for state in states), kernel, executor)


def _fit_member(
    plan: BoostingPlan,
    kind: MemberKind,
    view_names: tuple[str, ...],
    kernel: MemberKernel,
    executor: Executor,
) -> MemberState:
    cross_validation = kernel.cross_validate(plan.problem, plan.folds, plan.C, executor)
    svm = kernel.refit_svm(plan.problem, cross_validation, executor, counts_as_member=True)
    classifier = calibrate_svm(svm, cross_validation, plan.problem, plan.folds)
    return MemberState(SVMMember(kind, view_names, classifier), kernel, cross_validation)


def _filter_descriptors(
    plan: BoostingPlan, states: Sequence[MemberState], executor: Executor
) -> list[MemberState]:
    class_indices = plan.problem.class_indices[plan.is_holdout]
    z_scores = [_compute_z_score(state.cross_validation.scores, class_indices) for state in states]
    result, signatures = [], dict[str, NDArray]()
    for state, z_score in zip(states, z_scores, strict=True):
        if z_score <= _MIN_Z_SCORE < max(z_scores):
            result.append(state.mark_excluded(MemberExclusion.UNINFORMATIVE))
            continue
        assert state.kernel is not None
        matrix = state.kernel.matrix
        signature = executor.submit_call("kernel signature", _compute_signature, matrix).get()
        if originals := [
            name for name, other in signatures.items() if signature @ other > _DUPLICATE_CORRELATION
        ]:
            result.append(state.mark_excluded(MemberExclusion.DUPLICATE, originals[0]))
        else:
            result.append(state)
            signatures[state.member.name] = signature
    return result


def _compute_z_score(scores: NDArray, class_indices: NDArray) -> float:
    """Return the total score of the true classes, in standard errors under permuted labels."""
    if len(class_indices) < 2:
        return 0.0
    centered = scores - scores.mean(axis=0, dtype=np.float64)
    total = centered[np.arange(len(class_indices)), class_indices].sum()
    prior = np.bincount(class_indices, minlength=scores.shape[1]) / len(class_indices)
    # Doubled, because the folds share training rows.
    variance = 2 * np.sum(np.square(centered) @ prior - np.square(centered @ prior))
    return float(total / np.sqrt(max(variance, 1e-12)))


def _compute_signature(kernel: NDArray) -> NDArray:
    """Return sampled off-diagonal entries, standardized so that dot products are correlations."""
    stride = 1 + len(kernel) // _SIGNATURE_ROWS
    sample = kernel[::stride, ::stride]
    entries = sample[np.triu_indices(len(sample), 1)].astype(np.float64)
    entries -= entries.mean()
    return entries / max(float(np.linalg.norm(entries)), 1e-12)
