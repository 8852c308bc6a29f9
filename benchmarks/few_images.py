"""The CRF's accuracy against the number of training images, and with the classes merged into two.

python benchmarks/few_images.py msrc21 --train train,validation --images 20 80
python benchmarks/few_images.py VOC2007 --train trainval --images 20 --draws 6 --two-class background
"""

import argparse
import itertools

import numpy as np

from pottics_dask import Dataset, Segmenter, open_dataset
from pottics_dask.config import DEFAULT_STORE
from pottics_dask.data import VOID, read_image, read_labels

METHODS = "pottics", "uo", "rp", "rp-bias"


def two_classes(dataset: Dataset, names: list[str]) -> Dataset:
    """The named classes against the rest."""
    masks = (read_labels(sample, dataset.table) for sample in dataset)
    chosen = [dataset.table.names.index(name) for name in names]
    merged = [np.where(mask == VOID, 255, np.isin(mask, chosen)).astype(np.uint8) for mask in masks]
    return Dataset.from_arrays([read_image(s.image) for s in dataset], merged, class_names=["rest", "named"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--train", required=True, help="the split to draw the training images from")
    parser.add_argument("--test", default="test", help="the split to score")
    parser.add_argument("--images", type=int, nargs="+", required=True)
    parser.add_argument("--draws", type=int, default=1, help="of the training images")
    parser.add_argument("--two-class", nargs="+", metavar="CLASS", help="set these against all the others")
    parser.add_argument("--features", default="fisher")
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    train, test = (open_dataset(arguments.dataset, split) for split in (arguments.train, arguments.test))
    if arguments.two_class:
        train, test = (two_classes(split, arguments.two_class) for split in (train, test))
    segmenter = Segmenter(
        features=arguments.features,
        pixel_network="never",
        store=arguments.store,
        workers=arguments.workers,
        verbose=False,
    )
    for count, draw in itertools.product(arguments.images, range(arguments.draws)):
        order = np.random.default_rng(draw).permutation(len(train))
        result = segmenter.fit(train[order[:count]]).evaluate(test, baselines=True)
        ious = [100 * result[method].mean_iou for method in METHODS]
        scores = ", ".join(f"{method} {iou:.1f}" for method, iou in zip(METHODS, ious, strict=True))
        print(f"{count} images, draw {draw}: {scores}; lead {ious[0] - max(ious[1:]):+.1f}", flush=True)


if __name__ == "__main__":
    main()
