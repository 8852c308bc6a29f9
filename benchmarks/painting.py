"""How long a painter waits, from a message's arrival in the kernel to the pictures that answer it.

python benchmarks/painting.py

The image is a megapixel of scikit-image's samples, all in view. The first prediction includes loading the
kernels, but run it twice on a new machine, which compiles them first. The slide is a gigapixel OME-Zarr.
"""

import queue
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from PIL import Image
from skimage import data

from pottics_dask.painting.session import Session


def opened(image: Path) -> tuple[Session, float]:
    start = time.perf_counter()
    session = Session(image, image.with_suffix(".labels"), ["grass", "gravel"])
    height, width = session.pages[0].image.shape
    session.look(0, 0, (0, 0, width, height), 1024 / width)
    return session, time.perf_counter() - start


def write_slide(path: Path, photo: np.ndarray) -> None:
    """Only the level that the first view reads has pixels."""
    group = zarr.create_group(path)
    for level in range(6):
        shape = (32768 >> level, 32768 >> level, 3)
        array = group.create_array(str(level), shape=shape, chunks=(512, 512, 3), dtype="u1")
    array[:] = photo
    axes = [{"name": "y", "type": "space"}, {"name": "x", "type": "space"}, {"name": "c", "type": "channel"}]
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [2**n, 2**n, 1]}]}
        for n in range(6)
    ]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}


def main(folder: Path) -> None:
    photo = np.dstack([np.tile(np.hstack([data.grass(), data.gravel()]), (2, 1))] * 3)
    Image.fromarray(photo).save(folder / "photo.png")
    write_slide(folder / "slide.zarr", photo)
    session, seconds = opened(folder / "photo.png")
    print(f"opening a megapixel: {seconds:.2f} s")
    print(f"opening a gigapixel: {opened(folder / 'slide.zarr')[1]:.2f} s")

    shown, saves, updates = queue.SimpleQueue(), [], []
    session.send = lambda message, picture: picture and message["layer"] == "prediction" and shown.put(0)
    for at in range(8):
        session.live.wait()
        shown = queue.SimpleQueue()
        points = [(100 + 512 * (at % 2) + 3 * n, 80 + 110 * at + n) for n in range(100)]
        start = time.perf_counter()
        session.stroke(0, 0, points, 9, at % 2)
        saves.append(time.perf_counter() - start)
        if at:  # one class alone gives no prediction
            shown.get(timeout=600)
            updates.append(time.perf_counter() - start)
    session.live.wait()
    print(f"saving a stroke: {statistics.median(saves):.3f} s")
    print(f"first prediction: {updates[0]:.2f} s")
    print(f"later ones: median {statistics.median(updates[1:]):.2f} s, slowest {max(updates[1:]):.2f} s")
    print(f"it stops improving after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
