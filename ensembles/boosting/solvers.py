"""The choice between the exact and the low-rank solver, and the kernel that each one fits on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from manyfit.multiview.memory import can_store_kernels, check_kernel_memory
from manyfit.multiview.views import compute_mean_kernel
from manyfit.parallel import DataHandle, Executor
from manyfit.svm.cross_validation import CrossValidationResult, cross_validate_svm, refit_svm
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem

MAX_EXACT_ITEMS = 20_000


class Solver(StrEnum):
    """How the members' SVMs are fitted."""

    AUTO = "auto"
    EXACT = "exact"
    NYSTROEM = "nystroem"


def resolve_solver(
    solver: str, item_count: int, descriptor_count: int, class_count: int, source: str = "X"
) -> Solver:
    """Return the solver to use. Raise `InputError` if "exact" is given and cannot fit in memory."""
    sizes = item_count, descriptor_count, class_count
    if solver == Solver.AUTO:
        is_small = item_count <= MAX_EXACT_ITEMS and can_store_kernels(*sizes)
        return Solver.EXACT if is_small else Solver.NYSTROEM
    if solver == Solver.EXACT:
        check_kernel_memory(*sizes, source, alternative='use the solver "nystroem"')
    return Solver(solver)


class MemberKernel(Protocol):
    """A member's kernel on the training rows: an `ExactKernel` or a `LowRankKernel`."""

    @property
    def matrix(self) -> DataHandle[NDArray]:
        """The square kernel matrix of the rows that the model stores."""

    def average_with(self, others: Sequence[Self], executor: Executor) -> Self:
        """Return the mean of this kernel and `others`."""

    def cross_validate(
        self, problem: SVMProblem, folds: NDArray, C: float | None, executor: Executor
    ) -> CrossValidationResult:
        """Fit one model without each fold. If `C` is None, select it."""

    def refit_svm(
        self,
        problem: SVMProblem,
        result: Any,
        executor: Executor,
        *,
        counts_as_member: bool = False,
    ) -> OneVsRestSVM:
        """Return the model on all rows, given the `result` of `cross_validate`."""


@dataclass(frozen=True)
class ExactKernel:
    """The `MemberKernel` between all pairs of training rows."""

    matrix: DataHandle[NDArray]

    def average_with(self, others: Sequence[Self], executor: Executor) -> Self:
        matrices = [kernel.matrix for kernel in (self, *others)]
        return type(self)(executor.submit_call("mean kernel", compute_mean_kernel, matrices))

    def cross_validate(
        self, problem: SVMProblem, folds: NDArray, C: float | None, executor: Executor
    ) -> CrossValidationResult:
        return cross_validate_svm(self.matrix, problem, folds, C, executor)

    def refit_svm(
        self,
        problem: SVMProblem,
        result: CrossValidationResult,
        executor: Executor,
        *,
        counts_as_member: bool = False,
    ) -> OneVsRestSVM:
        return refit_svm(self.matrix, problem, result, executor, counts_as_member=counts_as_member)
