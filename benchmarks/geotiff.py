"""CPU time of reading GeoTIFFs, and the bytes fetched for a window: python benchmarks/geotiff.py"""

import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import rasterio
from fsspec.implementations.memory import MemoryFileSystem
from skimage import data

from pottics_dask.images import open_image
from pottics_dask.images.windows import cells, whole

SIZE = 4096
PHOTO = np.tile(data.astronaut(), (8, 8, 1)).transpose(2, 0, 1)
LAYOUTS: dict[str, tuple[str, dict[str, Any]]] = {
    "8-bit, Deflate COG": ("uint8", {"driver": "COG", "compress": "deflate"}),
    "8-bit, JPEG tiles": ("uint8", {"tiled": True, "compress": "jpeg", "photometric": "ycbcr"}),
    "8-bit, LZW strips": ("uint8", {"compress": "lzw"}),
    "8-bit, uncompressed strips": ("uint8", {}),
    "16-bit, LZW tiles by band": ("uint16", {"tiled": True, "compress": "lzw", "interleave": "band"}),
    "Float, Zstd tiles, nodata": ("float32", {"tiled": True, "compress": "zstd", "nodata": -9999}),
}


def measure_milliseconds(path: Path, window_size: int) -> float:
    """Return the least of three CPU times a megapixel for opening `path` and reading 2,048 rows of it."""
    times = []
    for _ in range(3):
        start, image = time.process_time(), open_image(path)
        for window in cells(whole((2048, SIZE)), (window_size, window_size)):
            image.pixels(window)
        times.append(time.process_time() - start)
    return 1e9 * min(times) / (2048 * SIZE)


def measure_fetching(path: Path) -> tuple[float, int]:
    """Return the bytes fetched for a window, over its share of the file, and the number of round trips."""
    system, sizes, cat_ranges = MemoryFileSystem(), [], MemoryFileSystem.cat_ranges
    system.pipe_file("/bucket/a.tif", path.read_bytes())

    def record_ranges(*arguments: Any) -> list[Any]:
        replies = cat_ranges(*arguments)
        sizes.append(sum(len(reply) for reply in replies if isinstance(reply, bytes)))
        return replies

    with mock.patch.object(MemoryFileSystem, "cat_ranges", record_ranges):
        open_image("memory://bucket/a.tif").pixels(np.s_[1024:2048, 1024:2048])
    return sum(sizes) / (path.stat().st_size / 16), len(sizes)


def main(directory: Path) -> None:
    profile = {"driver": "GTiff", "width": SIZE, "height": SIZE, "count": 3, "crs": "EPSG:32633"}
    profile["transform"] = rasterio.Affine(1, 0, 500_000, 0, -1, 5_000_000)
    print("| Three bands | ms, windows of 2,048 | ms, windows of 512 | Bytes fetched | Round trips |")
    print("|---" * 5 + "|")
    for name, (dtype, options) in LAYOUTS.items():
        with rasterio.open(path := directory / "a.tif", "w", dtype=dtype, **profile | options) as dataset:
            dataset.write(PHOTO.astype(dtype))
        large, small = (measure_milliseconds(path, window_size) for window_size in (2048, 512))
        ratio, request_count = measure_fetching(path)
        print(f"| {name} | {large:.1f} | {small:.1f} | {ratio:.2f} | {request_count} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
