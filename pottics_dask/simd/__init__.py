"""Vector arithmetic for the kernels of every other subpackage."""

from pottics_dask.simd.lanes import (
    absolute,
    greatest,
    load,
    maximum,
    repeat,
    root,
    store,
    total,
    where_greater,
)
from pottics_dask.simd.rows import add_products, add_row, affine, look_ahead, sparse_product, weighted_sum
