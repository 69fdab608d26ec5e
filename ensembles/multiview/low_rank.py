"""SVMs on the kernel between all training rows and a sample of centers, in row blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyfit.multiview.collection import Descriptor
from manyfit.multiview.hinge_loss import StackedSVMs
from manyfit.multiview.memory import get_memory_limit
from manyfit.multiview.pairwise import Metric
from manyfit.multiview.views import View, compute_mean_kernel, submit_view
from manyfit.parallel import (
    DataHandle,
    Executor,
    JoblibExecutor,
    MapSpec,
    ResultCache,
    limit_blas_threads,
    raise_if_cancelled,
)
from manyfit.simd.memory import pad_to_cache_line
from manyfit.svm.cross_validation import NO_FOLD, CrossValidationResult, select_C
from manyfit.svm.multiclass import OneVsRestSVM, SVMProblem, expand_binary_scores
from manyfit.svm.nystroem import HingeSums, NystroemBasis, solve_primal

# The blocks fix the order of summation, so they depend on the number of rows alone.
_MAX_BLOCK_ROWS = 16_384
_MIN_BLOCK_COUNT = 8
_MIN_BLOCK_ROWS = 2048
_STRIP_ENTRIES = 2**19  # a strip's kernel stays in the CPU cache between its two matrix products
_WARM_START_RATIO = 8  # between the sizes of successive samples
_MIN_ROWS_PER_CENTER = 4  # in a warm start sample
# The bytes of stored kernel values. A built-in metric on few columns is cheap to recompute.
_BASE_STORED_BYTES, _CHEAP_STORED_BYTES = 2**30, 2**28
_MAX_CHEAP_COLUMNS = 64


@dataclass(frozen=True)
class LowRankResult(CrossValidationResult):
    """A cross-validation result, with the model that the same passes fitted on all rows."""

    svm: OneVsRestSVM


@dataclass(frozen=True)
class _RowBlock:
    """Consecutive training rows, with either their features or their kernel values."""

    problem: SVMProblem
    folds: NDArray
    features: Sequence[NDArray]  # by view
    kernel_strips: Sequence[NDArray] = ()

    def take(self, rows: NDArray | slice) -> Self:
        """Return the block of `rows`, with their features."""
        features = [features[rows] for features in self.features]
        return type(self)(self.problem.take(rows), self.folds[rows], features)

    def iter_strips(self, views: Sequence[View]) -> Iterator[tuple[slice, NDArray]]:
        """Yield slices of this block's rows, each with its kernel values (rows, centers)."""
        height = max(_STRIP_ENTRIES // len(views[0].rows) // 16, 4) * 16
        for index, start in enumerate(range(0, len(self.folds), height)):
            raise_if_cancelled()
            rows = slice(start, start + height)
            if self.kernel_strips:
                yield rows, self.kernel_strips[index]
            else:
                pairs = zip(views, self.features, strict=True)
                kernels = [view.compute_kernel(X[rows], JoblibExecutor(1)) for view, X in pairs]
                yield rows, compute_mean_kernel(kernels)


@dataclass(frozen=True)
class LowRankKernel:
    """The mean kernel of `views` between the training rows and the centers.

    Its row blocks exist only during `cross_validate`, so one member's are in memory at a time.
    """

    views: Sequence[View]  # their rows are the centers
    features: Sequence[NDArray]  # of all training rows, by view
    center_indices: NDArray
    matrix: DataHandle[NDArray]  # (centers, centers)
    result_cache: ResultCache | None = None

    @classmethod
    def from_descriptor(
        cls,
        descriptor: Descriptor,
        center_indices: NDArray,
        executor: Executor,
        result_cache: ResultCache | None = None,
    ) -> Self:
        """Fit the view of `descriptor` on the rows at `center_indices`."""
        view, matrix = submit_view(descriptor.take(center_indices), executor)
        return cls([view], [descriptor.features], center_indices, matrix, result_cache)

    def average_with(self, others: Sequence[Self], executor: Executor) -> Self:
        """Return the mean of this kernel and `others`, which have the same centers."""
        kernels = [self, *others]
        matrices = [kernel.matrix for kernel in kernels]
        return replace(
            self,
            views=[view for kernel in kernels for view in kernel.views],
            features=[features for kernel in kernels for features in kernel.features],
            matrix=executor.submit_call("mean kernel", compute_mean_kernel, matrices),
        )

    def cross_validate(
        self, problem: SVMProblem, folds: NDArray, C: float | None, executor: Executor
    ) -> LowRankResult:
        """Fit one model without each fold, and one on all rows. `C` None is selected on centers."""
        if C is None:
            centers = self.center_indices
            C = select_C(self.matrix, problem.take(centers), folds[centers], executor)
        if self.result_cache is None:
            return self._fit_models(problem, folds, C, executor)
        key = LowRankKernel, self.views, self.features, problem, folds, C
        if (result := self.result_cache.get(key)) is None:
            result = self._fit_models(problem, folds, C, executor)
            self.result_cache.put(key, result)
        return result

    def refit_svm(
        self,
        problem: SVMProblem,
        result: LowRankResult,
        executor: Executor,
        *,
        counts_as_member: bool = False,
    ) -> OneVsRestSVM:
        """Return the model on all rows, through a task by which `executor` counts the member."""
        spec = MapSpec(
            "member" if counts_as_member else "refit",
            _get_item,
            None,
            [result.svm],
            cache_results=self.result_cache is not None,
            counts_as_members=counts_as_member,
        )
        (svm,) = executor.map(spec)
        return svm

    def _fit_models(
        self, problem: SVMProblem, folds: NDArray, C: float, executor: Executor
    ) -> LowRankResult:
        views = executor.submit_call("center set", _pad_centers, self.views)  # sent once
        basis = executor.submit_call("projection", NystroemBasis.from_kernel, self.matrix).get()
        model_count = int(folds.max()) + 2  # no row is in the fold of the last model
        parameters = basis.create_parameters(model_count * problem.svm_count)
        training = _RowBlock(problem, folds, self.features)
        for sample in _iter_samples(training, len(self.center_indices)):
            blocks = self._submit_blocks(views, sample, executor)
            with limit_blas_threads():
                iter_sums = partial(_iter_block_sums, views, blocks, executor)
                parameters = solve_primal(basis, iter_sums, parameters, C)
                svms = basis.create_svm(parameters)
        spec = MapSpec("score block", _score_holdout_rows, (views, svms), blocks)
        scores = expand_binary_scores(np.concatenate(list(executor.map(spec))))
        coefs, intercepts = np.split(svms.coef, model_count), np.split(svms.intercept, model_count)
        *fold_models, svm = map(OneVsRestSVM, coefs, intercepts, strict=True)
        return LowRankResult(C, fold_models, scores, svm)

    def _submit_blocks(
        self, views: DataHandle, training: _RowBlock, executor: Executor
    ) -> list[DataHandle[_RowBlock]]:
        """Return the row blocks. The first ones store their kernel values."""
        row_count = len(training.folds)
        block_count = max(
            -(-row_count // _MAX_BLOCK_ROWS), min(_MIN_BLOCK_COUNT, row_count // _MIN_BLOCK_ROWS)
        )
        block_count += block_count % 2
        bounds = np.linspace(0, row_count, block_count + 1).astype(int).tolist()
        blocks = [
            executor.submit_call("row block", _get_item, None, training.take(rows))
            for rows in (slice(start, stop) for start, stop in pairwise(bounds))
        ]
        kernel_bytes = 4 * row_count * len(self.center_indices)
        stored_count = block_count * self._compute_storage_budget() // kernel_bytes
        spec = MapSpec("kernel block", _store_kernel, views, blocks[:stored_count])
        return [*executor.submit(spec), *blocks[stored_count:]]

    def _compute_storage_budget(self) -> int:
        """Return the bytes of kernel values to store, which grow with the cost of recomputing."""
        column_count = sum(features[0].size for features in self.features)
        is_built_in = all(isinstance(view.distance, Metric) for view in self.views)
        is_cheap = is_built_in and column_count <= _MAX_CHEAP_COLUMNS
        feature_bytes = sum(features.nbytes for features in self.features)
        budget = _CHEAP_STORED_BYTES if is_cheap else max(_BASE_STORED_BYTES, 4 * feature_bytes)
        return min(budget, get_memory_limit() // 4)


def sample_centers(class_indices: NDArray, center_count: int, seed: int) -> NDArray:
    """Return sorted row indices. A class's share is proportional to the square root of its size."""
    order = np.random.default_rng(seed).permutation(len(class_indices))
    order = order[np.argsort(class_indices[order], kind="stable")]
    sizes = np.bincount(class_indices)
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    priorities = ranks / np.sqrt(np.repeat(sizes, sizes))
    return np.sort(order[np.argsort(priorities, kind="stable")[:center_count]])


def _iter_samples(training: _RowBlock, center_count: int) -> Iterator[_RowBlock]:
    """Yield growing samples of `training`, then all of it. Each fit warm-starts the next one."""
    class_indices = training.problem.class_indices
    if (size := len(class_indices) // _WARM_START_RATIO) >= _MIN_ROWS_PER_CENTER * center_count:
        sample = training.take(sample_centers(class_indices, size, seed=0))
        # The weights restore the class proportions, which the sample does not keep.
        indices = sample.problem.class_indices
        ratios = np.bincount(class_indices)[indices] / np.bincount(indices)[indices]
        problem = replace(sample.problem, weights=sample.problem.weights * ratios / ratios.mean())
        yield from _iter_samples(replace(sample, problem=problem), center_count)
    yield training


def _iter_block_sums(
    views: DataHandle, blocks: Sequence[DataHandle], executor: Executor, svms: OneVsRestSVM
) -> Iterator[HingeSums]:
    return executor.map(MapSpec("gradient block", _sum_block, (views, svms), blocks))


def _pad_centers(views: Sequence[View]) -> list[View]:
    """Repeat centers up to whole vectors, as `StackedSVMs` requires. Their coefficients are 0."""
    center_count = len(views[0].rows)
    indices = np.arange(pad_to_cache_line(center_count)) % center_count
    return [view.take(indices) for view in views]


def _store_kernel(views: Sequence[View], block: _RowBlock) -> _RowBlock:
    strips = [kernel for _, kernel in block.iter_strips(views)]
    return replace(block, features=(), kernel_strips=strips)


def _sum_block(shared: tuple[Sequence[View], OneVsRestSVM], block: _RowBlock) -> HingeSums:
    views, svms = shared[0], StackedSVMs.from_svms(shared[1])
    strip_sums = (
        svms.compute_hinge_sums(kernel, block.problem.take(rows), block.folds[rows])
        for rows, kernel in block.iter_strips(views)
    )
    return reduce(add, strip_sums)


def _score_holdout_rows(shared: tuple[Sequence[View], OneVsRestSVM], block: _RowBlock) -> NDArray:
    """Return the scores (held-out rows, SVMs) of each row under the model without its fold."""
    views, svms = shared[0], StackedSVMs.from_svms(shared[1])
    strips = []
    for rows, kernel in block.iter_strips(views):
        scores = svms.compute_scores(kernel).reshape(len(kernel), -1, block.problem.svm_count)
        is_holdout = block.folds[rows] != NO_FOLD
        strips.append(scores[is_holdout, block.folds[rows][is_holdout]])
    return np.concatenate(strips)


def _get_item[Item](shared: None, item: Item) -> Item:
    return item
