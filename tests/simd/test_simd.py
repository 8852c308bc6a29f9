"""The vector kernels against NumPy, at widths on both sides of each number of lanes."""

import numpy as np
import pytest
from scipy import sparse

from pottics_dask.jit import kernel
from pottics_dask.proposals.graph import sum_rows
from pottics_dask.simd import add_products, affine, sparse_product

WIDTHS = [1, 7, 8, 9, 16, 21, 32, 33, 73]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("count", [0, 1, 6, 17])
def test_affine_is_a_product_plus_a_bias_above_a_floor(count, width):
    values, weights, bias = normal(count, 5), normal(5, width), normal(width)
    np.testing.assert_allclose(affine(values, weights, bias), values @ weights + bias, atol=1e-5)
    np.testing.assert_allclose(affine(values, weights, bias, 0), (values @ weights + bias).clip(0), atol=1e-5)


def test_affine_refuses_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="cannot multiply"):
        affine(normal(3, 5), normal(6, 16), normal(16))


@pytest.mark.parametrize("width", WIDTHS)
def test_a_sparse_product_equals_scipys(width):
    matrix, values = sparse.csr_array(normal(9, 4).clip(0.5) - 0.5), normal(4, width)
    found = sparse_product(np.int64(matrix.indptr), np.uint32(matrix.indices), matrix.data, values)
    np.testing.assert_allclose(found, matrix @ values, atol=1e-5)


@pytest.mark.parametrize("width", WIDTHS)
def test_rows_are_added_to_their_groups(width):
    values, groups = normal(7, width), np.int32([2, 0, -1, 2, 2, 0, -1])
    expected = (groups == np.arange(3)[:, None]) @ values
    np.testing.assert_allclose(sum_rows(values, groups, 3), expected, atol=1e-5)


@kernel
def products(matrix, rows, values, sums):
    add_products(matrix, rows, values, 1, sums, 0)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("count", [1, 4, 7])
def test_products_with_chosen_rows_are_added(count, width):
    matrix, rows, values, sums = (
        normal(9, width),
        np.arange(9)[::-1][:count].copy(),
        normal(2, width),
        normal(2, count),
    )
    expected = sums + np.outer([1, 0], matrix[rows] @ values[1])
    products(matrix, rows, values, sums)
    np.testing.assert_allclose(sums, expected, atol=1e-4)
