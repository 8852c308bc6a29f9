"""Seams, time and memory on large images.

    python benchmarks/large_images.py mosaic MODEL TEST_FOLDER
    python benchmarks/large_images.py time [--megapixels 20 200 2000] [--tissue 1]
    python benchmarks/large_images.py workers [--megapixels 400]

The slides are tiled JPEG TIFFs without a pyramid, made of the demo's scenes and of noisy glass. They repeat a
few encoded tiles, so they take seconds to write, but every tile is read and decoded. The model is a
pixel network at scale 1, trained briefly, as only its size matters here.
"""

import argparse
import itertools
import math
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
import zarr
from threadpoolctl import threadpool_limits
from timing import Cost, run_command, timed

from pottics_dask import Segmenter, open_dataset
from pottics_dask.data import read_labels
from pottics_dask.demo import write_scenes
from pottics_dask.evaluation import Scores, confusion_entries
from pottics_dask.images import open_image
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store

TILE = 256
TRAINING = "--effort", "quick", "--pixel-network", "always", "--scale", 1, "--quiet"


def mosaic(model_file: str, folder: str, most: int) -> None:
    """Score test images one by one, and then as one Zarr array. They are cut to the smallest one's size."""
    model, samples = Segmenter.load(model_file).model_, open_dataset(folder).testing().samples[:most]
    images = [open_image(sample.image).read() for sample in samples]
    truths = [read_labels(sample, model.encoding) for sample in samples]
    height, width = np.min([truth.shape for truth in truths], axis=0)
    rows = math.isqrt(len(images))
    columns, classes = len(images) // rows, len(model.encoding.names)

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        parts = [part[:height, :width] for part in parts]
        return np.vstack([np.hstack(parts[row * columns : (row + 1) * columns]) for row in range(rows)])

    def labels(image: object) -> np.ndarray:
        return Segmentation(image, model, Store(None)).labels(model.config.method)

    print(f"{rows} x {columns} images of {width} x {height}, by {model.parts}")
    apart = joined([labels(image[:height, :width]) for image in images[: rows * columns]])
    for name, found in (("Apart", apart), ("As a mosaic", labels(zarr.array(joined(images))))):
        entries, counts = confusion_entries(joined(truths), found, classes)
        confusion = np.zeros((classes, classes + 1), np.int64)
        confusion.flat[entries] = counts
        print(f"{name}: mean IoU {100 * Scores(model.encoding.names, confusion).mean_iou:.1f}", flush=True)


def write_slide(folder: Path, megapixels: float, tissue: float) -> float:
    """Write images/slide.tif, with tissue in its top left."""
    pictures = [
        imagecodecs.jpeg_encode(open_image(s.image).read(), 85) for s in open_dataset(folder / "scenes")
    ]
    noise = np.random.default_rng(0).integers(238, 244, (TILE, TILE, 3), np.uint8)
    glass, side = imagecodecs.jpeg_encode(noise, 85), round(math.sqrt(megapixels * 1e6) / TILE)
    tiles = (
        pictures[(5 * y + x) % len(pictures)] if max(y, x) < round(side * math.sqrt(tissue)) else glass
        for y, x in itertools.product(range(side), repeat=2)
    )
    (folder / "images").mkdir(exist_ok=True)
    form = {"shape": (side * TILE, side * TILE, 3), "dtype": np.uint8, "tile": (TILE, TILE)}
    tifffile.imwrite(folder / "images/slide.tif", tiles, compression="jpeg", bigtiff=True, **form)
    return (side * TILE) ** 2 / 1e6


def predict(folder: Path, method: str, workers: int) -> Cost:
    with tempfile.TemporaryDirectory(dir=folder) as out:
        options = "--method", method, "--format", "tiff", "--workers", workers, "--quiet"
        return run_command("predict", "model", "images", "--out", out, *options, folder=folder)


def own_time(folder: Path, method: str) -> float:
    """The model's CPU seconds for a megapixel, on an array in memory. The first run loads the kernels."""
    model = Segmenter.load(folder / "model").model_
    tiles = [open_image(sample.image).read() for sample in open_dataset(folder / "scenes")]
    part = np.tile(np.hstack(tiles[:12]), (12, 1, 1))
    runs = [timed(Segmentation(part, model, Store(None)).labels, method)[0] for _ in range(3)]
    return np.mean(runs[1:]) / (part[..., 0].size / 1e6)


def slides(given: argparse.Namespace, folder: Path) -> None:
    write_scenes(folder / "scenes", train=12, test=1, size=(TILE, TILE))
    if given.model:
        (folder / "model").write_bytes(Path(given.model).read_bytes())
    else:
        run_command("train", "scenes", "--model", "model", *TRAINING, folder=folder)
    write_slide(folder, 0.1, 1)
    print(f"Start-up: {(start := predict(folder, given.method, 2))}", flush=True)
    for size in given.megapixels:
        size = write_slide(folder, size, given.tissue)
        two = predict(folder, given.method, 2)
        print(f"{size:.0f} megapixels, {given.tissue:.0%} tissue, two workers: {two}", flush=True)
        if given.row == "time":  # the model is timed anew, as a shared machine's speed drifts
            each, own = (two.cpu_seconds - start.cpu_seconds) / size, own_time(folder, given.method)
            print(f"  CPU ms a megapixel: {1000 * each:.0f} after start-up, {1000 * own:.0f} in memory")
        else:
            one = predict(folder, given.method, 1)
            print(f"  one worker: {one}; two are {one.seconds / two.seconds:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    rows = parser.add_subparsers(dest="row", required=True)
    seams = rows.add_parser("mosaic")
    seams.add_argument("model")
    seams.add_argument("folder")
    seams.add_argument("--images", type=int, default=16, help="at most")
    for name, sizes in (("time", [20, 200, 2000]), ("workers", [400])):
        row = rows.add_parser(name)
        row.add_argument("--megapixels", type=float, nargs="+", default=sizes)
        row.add_argument("--tissue", type=float, default=1, help="the share that is not glass")
        row.add_argument(
            "--method", default="pixel", help="`pottics` adds the CRF, if the model has chosen it"
        )
        row.add_argument("--model", help="one of RGB images with a pixel network, in place of training one")
    given = parser.parse_args()
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        if given.row == "mosaic":
            mosaic(given.model, given.folder, given.images)
        else:
            slides(given, Path(folder))


if __name__ == "__main__":
    main()
