import numpy as np
import pytest
from numba import njit

from manyfit.neural_network.arithmetic import (
    UNIT_STRIDE,
    approximate_exp,
    approximate_rsqrt,
    multiply_by_transpose,
    multiply_matrices,
    transpose_matrix,
)
from manyfit.simd.memory import get_pointer, pad_to_cache_line


@njit
def multiply_arrays(c, a, b, shape):
    left, right = (get_pointer(a, 0), a.shape[1], UNIT_STRIDE), (get_pointer(b, 0), b.shape[1])
    multiply_matrices((get_pointer(c, 0), c.shape[1]), left, right, shape)


@njit
def multiply_array_by_transpose(c, a, b, shape):
    left, right = (get_pointer(a, 0), a.shape[1]), (get_pointer(b, 0), b.shape[1])
    multiply_by_transpose((get_pointer(c, 0), c.shape[1]), left, right, shape)


@njit
def transpose_array(target, source, row_count, column_count):
    target_matrix = (get_pointer(target, 0), target.shape[1])
    source_matrix = (get_pointer(source, 0), source.shape[1])
    transpose_matrix(target_matrix, source_matrix, row_count, column_count)


@pytest.mark.parametrize("depth", [1, 33, 161, 500])
def test_product_matches_numpy_and_writes_no_extra_row(depth):
    rng = np.random.default_rng(depth)
    for row_count in range(1, 15):
        for column_count in (1, 16, 17, 48, 64, 80, 100, 144):
            stride = pad_to_cache_line(column_count)
            a = rng.standard_normal((row_count, depth), np.float32)
            b = rng.standard_normal((depth, stride), np.float32)
            c = np.full((row_count + 1, stride), 7, np.float32)
            multiply_arrays(c, a, b, (row_count, depth, column_count))
            expected = a @ b[:, :column_count]
            np.testing.assert_allclose(c[:row_count, :column_count], expected, atol=2e-4)
            assert (c[row_count] == 7).all()


@pytest.mark.parametrize("depth", [1, 33, 500])
def test_product_with_transpose_matches_numpy_and_writes_no_extra_row(depth):
    rng = np.random.default_rng(depth)
    for row_count in range(1, 15):
        for column_count in (1, 4, 7, 49):
            stride = pad_to_cache_line(column_count)
            a = rng.standard_normal((row_count, pad_to_cache_line(depth)), np.float32)
            b = rng.standard_normal((stride, a.shape[1]), np.float32)
            a[:, depth:] = 0
            c = np.full((row_count + 1, stride), 7, np.float32)
            multiply_array_by_transpose(c, a, b, (row_count, depth, column_count))
            expected = a @ b[:column_count].T
            np.testing.assert_allclose(c[:row_count, :column_count], expected, atol=2e-4)
            assert (c[row_count] == 7).all()


def test_transpose_matches_numpy():
    source = np.arange(48 * 32, dtype=np.float32).reshape(48, 32)
    target = np.zeros((32, 48), np.float32)
    transpose_array(target, source, 41, 19)
    np.testing.assert_array_equal(target[:19, :41], source[:41, :19].T)


def test_exp_and_rsqrt_are_accurate_to_five_digits():
    x = np.linspace(-30, 30, 601, dtype=np.float32)
    np.testing.assert_allclose([approximate_exp(value) for value in x], np.exp(x), rtol=1e-5)
    actual = [approximate_rsqrt(value) for value in np.exp(x)]
    np.testing.assert_allclose(actual, np.exp(-x / 2), rtol=1e-5)


def test_exp_propagates_nan():
    assert np.isnan(approximate_exp(np.float32("nan")))
