"""CPU time of opening and reading large images by window, and the bytes that a bucket sends.

Run: python benchmarks/windows.py. With PYTHONPATH set to another checkout, it measures that one.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from pottics_dask.errors import InputError
from pottics_dask.images import open_image

SIZE, TILE_SIZE, WINDOW_SIZE = 4096, 256, 1024
VALUES = np.random.default_rng(0).integers(0, 4096, (3, SIZE, SIZE), np.uint16)


def write_files(directory: Path) -> None:
    import h5py
    import mrcfile
    import nibabel

    tiles = {"tile": (TILE_SIZE, TILE_SIZE), "compression": "zstd", "metadata": {"axes": "ZYX"}}
    chunks = (1, TILE_SIZE, TILE_SIZE)
    tifffile.imwrite(directory / "tiled.tif", VALUES, photometric="minisblack", **tiles)
    tifffile.imwrite(directory / "tiled.ome.tif", VALUES, **tiles)
    tifffile.imwrite(directory / "imagej.tif", VALUES, imagej=True, metadata={"axes": "ZYX"})
    zarr.create_array(directory / "plain.zarr", data=VALUES, chunks=chunks, dimension_names=list("zyx"))
    mrcfile.write(directory / "volume.mrc", VALUES)
    nibabel.save(nibabel.Nifti1Image(VALUES.T, np.eye(4)), directory / "volume.nii")
    with h5py.File(directory / "chunked.h5", "w") as file:
        file.create_dataset("data", data=VALUES, chunks=chunks, compression="lzf").attrs["axes"] = "zyx"


def measure_milliseconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(7):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return 1e3 * min(durations)


def read_windows(path: Path) -> None:
    image = open_image(path)
    for top, left in np.ndindex(SIZE // WINDOW_SIZE, SIZE // WINDOW_SIZE):
        rows, columns = (slice(index * WINDOW_SIZE, (index + 1) * WINDOW_SIZE) for index in (top, left))
        image.read((rows, columns), plane=1)


def measure_fetch_ratio(path: Path) -> float:
    """Return the bytes fetched to open a URL and read one window, over that window's share of the file."""
    members = [member for member in (path, *path.rglob("*")) if member.is_file()]
    for member in members:
        MemoryFileSystem().pipe_file(str(member), member.read_bytes())
    sizes, cat_file = [], MemoryFileSystem.cat_file

    def record_size(*arguments: object, **options: object) -> bytes:
        sizes.append(len(data := cat_file(*arguments, **options)))
        return data

    with mock.patch.object(MemoryFileSystem, "cat_file", record_size):
        open_image(f"memory://{path}").read((slice(WINDOW_SIZE, 2 * WINDOW_SIZE),) * 2, plane=1)
    MemoryFileSystem.store.clear()
    return sum(sizes) / (sum(member.stat().st_size for member in members) * WINDOW_SIZE**2 / VALUES.size)


def print_row(path: Path) -> None:
    opening = measure_milliseconds(lambda: open_image(path))
    reading = measure_milliseconds(lambda: read_windows(path))
    print(f"| {path.name} | {opening:.2f} | {reading:.0f} | {measure_fetch_ratio(path):.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_files(Path(temporary_directory))
        print("| File | Open, ms | One plane in 16 windows, ms | Bytes fetched / needed |\n|---|---|---|---|")
        for image_path in sorted(Path(temporary_directory).iterdir()):
            try:
                print_row(image_path)
            except InputError:
                print(f"| {image_path.name} | not read | | |")
