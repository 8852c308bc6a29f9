"""Check, train and evaluate on a synthetic slide with a few labelled patches: time and peak memory.

    python benchmarks/large_training.py FOLDER --gigapixels 2 --workers 2

The slide repeats one JPEG-compressed scene, so that making it takes seconds.
"""

import argparse
import itertools
import math
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter
from timing import run_command

TILE, KINDS, VOID = 512, 23, 255


def scene(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One tile of stroma, tumour and nuclei, and its labels."""
    rng = np.random.default_rng(seed)
    coarse, fine = (gaussian_filter(rng.normal(size=(TILE, TILE)), sigma) for sigma in (30, 4))
    labels = np.where(fine > 1.3 * fine.std(), 2, coarse > 0).astype(np.uint8)
    colours = np.array([[225, 170, 200], [200, 150, 200], [120, 80, 160]])
    return (colours[labels] + rng.normal(0, 15, (TILE, TILE, 3))).clip(0, 255).astype(np.uint8), labels


def write_slide(folder: Path, gigapixels: float, patches: int) -> None:
    """A patch is 2 x 2 tiles."""
    count = math.ceil(math.sqrt(gigapixels * 1e9) / TILE)
    rng, scenes = np.random.default_rng(0), [scene(seed) for seed in range(KINDS)]
    kinds = rng.integers(KINDS, size=(count, count))
    is_labelled = np.zeros((count, count), bool)
    for row, column in rng.integers(count - 1, size=(patches, 2)):
        is_labelled[row : row + 2, column : column + 2] = True
    photos = [bytes(imagecodecs.jpeg8_encode(image, level=70)) for image, _ in scenes]
    masks = [zlib.compress(labels.tobytes()) for _, labels in scenes]
    void = zlib.compress(bytes([VOID]) * TILE**2)
    places = list(itertools.product(range(count), repeat=2))
    for name, tiles, bands, compression in (
        ("images", (photos[kinds[at]] for at in places), (3,), "jpeg"),
        ("masks", (masks[kinds[at]] if is_labelled[at] else void for at in places), (), "zlib"),
    ):
        (folder / name).mkdir(parents=True)
        tifffile.imwrite(
            folder / name / "slide.ome.tif",
            tiles,
            shape=(count * TILE, count * TILE, *bands),
            dtype=np.uint8,
            tile=(TILE, TILE),
            compression=compression,
            bigtiff=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--gigapixels", type=float, default=2)
    parser.add_argument("--patches", type=int, default=8)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--commands", nargs="+", default=["check", "train", "evaluate"])
    arguments = parser.parse_args()
    write_slide(arguments.folder / "set", arguments.gigapixels, arguments.patches)
    commands = {
        "check": ["set"],
        "train": ["set", "--model", "slide.pottics", "--effort", arguments.effort],
        "evaluate": ["slide.pottics", "set", "--report", "report.html"],
    }
    for name in arguments.commands:
        cost = run_command(name, *commands[name], "--workers", arguments.workers, folder=arguments.folder)
        print(f"{name}: {cost}", flush=True)


if __name__ == "__main__":
    main()
