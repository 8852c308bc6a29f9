"""Fit the weights that `propose` uses, on a dataset with VOC's object masks.

    python jobs/train_proposals.py path/to/VOC2007

With no other option this rewrites the weights inside the package.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from pottics_dask.data import (
    DEFAULT_SIZE,
    Dataset,
    open_dataset,
    read_image,
    read_objects,
    working_image,
    working_labels,
)
from pottics_dask.errors import InputError
from pottics_dask.proposals import fit_weights
from pottics_dask.proposals.weights import SHIPPED


def drawn_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy ellipses and boxes of any colour.

    In photos, borders between vivid colours mostly lie inside objects, on clothes and paintwork. A model that
    has seen nothing else overlooks the plainest outlines.
    """
    shape = rng.integers(120, 400, 2)
    objects = np.zeros(shape, np.int16)
    for number in range(1, rng.integers(3, 7)):
        y, x = (np.indices(objects.shape).T / shape - rng.uniform(0.1, 0.9, 2)).T / rng.uniform(
            0.05, 0.25, (2, 1, 1)
        )
        objects[np.hypot(y, x) < 1 if rng.random() < 0.5 else np.maximum(abs(y), abs(x)) < 1] = number
    image = rng.uniform(0, 255, (objects.max() + 1, 3))[objects]
    image = gaussian_filter(image + rng.normal(0, rng.uniform(0, 15), image.shape), rng.random(), axes=(0, 1))
    return image.clip(0, 255).astype(np.uint8), objects


def examples(dataset: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each image; its mirror image at two thirds the size, against leaning on one resolution; drawings."""
    rng = np.random.default_rng(0)
    for _ in range(len(dataset) // 5):
        yield drawn_scene(rng)
    for sample in tqdm(dataset, "measuring", unit="image", disable=None):
        image, objects = read_image(sample.image), read_objects(sample)
        size = min(max(objects.shape), DEFAULT_SIZE)
        yield working_image(image, size), working_labels(objects, size)
        smaller = max(size * 2 // 3, 1)
        yield working_image(image, smaller)[:, ::-1], working_labels(objects, smaller)[:, ::-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="a folder in the VOC layout, with SegmentationObject")
    parser.add_argument("--split", default="trainval", help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="the .npz file to write")
    arguments = parser.parse_args()
    if not arguments.out.parent.is_dir():
        parser.error(f"{arguments.out.parent}: no such folder")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        with threadpool_limits(1):  # the order of a threaded sum would change the weights
            weights = fit_weights(examples(open_dataset(arguments.dataset, arguments.split)))
    except InputError as error:
        parser.error(str(error))
    weights.save(arguments.out)
    print(f"{arguments.out}: weights {weights.digest()}")


if __name__ == "__main__":
    main()
