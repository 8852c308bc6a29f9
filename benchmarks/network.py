"""The share of one core's peak arithmetic that the pixel network reaches: python benchmarks/network.py"""

from collections.abc import Callable

import numba
import numpy as np
from timing import timed

from pottics_dask.network import Network, class_scores, layers
from pottics_dask.simd import load, store
from pottics_dask.simd.tiles import HAS_WIDE_REGISTERS, add_scaled, tile

SUMS = 16 if HAS_WIDE_REGISTERS else 6  # enough to hide each one's latency


@numba.njit
def multiply_and_add(values: np.ndarray, count: int) -> None:
    """Nothing but fused multiplications and additions, in registers."""
    lanes = load(values, (0, 0), 16)
    sums = tile(lanes, SUMS)
    for _ in range(count):
        sums = add_scaled(values, (0, 0), 1, lanes, sums)
    for i in range(SUMS):
        store(values, (i, 0), sums[i])


def gflops(operations: float, work: Callable[[], object]) -> float:
    return operations / min(timed(work)[0] for _ in range(10)) / 1e9


def main() -> None:
    rng = np.random.default_rng(0)
    network, inputs = Network.random(np.ones(6), 2, rng), rng.standard_normal((1024, 1024, 6), np.float32)
    source, out = layers.new_map(16, 256, 256), layers.new_map(16, 256, 256)
    peak = gflops(32 * SUMS * 10**7, lambda: multiply_and_add(np.zeros((SUMS, 16), np.float32), 10**7))
    print(f"peak: {peak:.0f} GFLOP/s")
    for name, found in (
        ("one layer", gflops(18 * 16**2 * 256**2, lambda: network.up[0].apply(source, out))),
        ("an RGB megapixel", gflops(network.operations * 1024**2, lambda: class_scores(network, inputs))),
    ):
        print(f"{name}: {found:.0f} GFLOP/s, {found / peak:.0%} of the peak")


if __name__ == "__main__":
    main()
