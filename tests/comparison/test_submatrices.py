import numpy as np

from manyfit.comparison.submatrices import take_rows, take_submatrix


def test_selection_spans_the_training_and_the_test_matrix():
    stack = np.arange(28, dtype=np.float32).reshape(7, 4)
    rows, columns = np.array([6, 0, 4, 3, 0]), np.array([3, 1, 1])
    np.testing.assert_array_equal(take_rows(stack[:4], stack[4:], rows), stack[rows])
    actual = take_submatrix(stack[:4], stack[4:], rows, columns)
    np.testing.assert_array_equal(actual, stack[np.ix_(rows, columns)])
