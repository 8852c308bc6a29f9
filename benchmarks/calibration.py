"""A model's expected calibration error on labelled images.

    python benchmarks/calibration.py MODEL DATASET --split test

Every labelled pixel goes into one of 15 equal bins by its highest probability. The error is the gap between
a bin's mean probability and its share of correct pixels, averaged over the pixels.
"""

import argparse

import numpy as np

from pottics_dask import Segmenter, open_dataset
from pottics_dask.data import Dataset, read_labels

BINS = 15


def reliability(segmenter: Segmenter, dataset: Dataset) -> np.ndarray:
    """(3, BINS): each bin's pixels, the sum of their confidences, and how many are correct."""
    sums = np.zeros((3, BINS))
    for sample in dataset:
        truth, found = read_labels(sample, segmenter.model_.encoding), segmenter.predict_proba(sample)
        confidence, correct = found.max(-1), found.argmax(-1) == truth
        scored = (truth >= 0) & (confidence > 0)
        bins = np.minimum(confidence[scored] * BINS, BINS - 1).astype(int)
        sums += [np.bincount(bins, weights, BINS) for weights in (None, confidence[scored], correct[scored])]
    return sums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--split")
    arguments = parser.parse_args()
    segmenter, dataset = Segmenter.load(arguments.model), open_dataset(arguments.dataset, arguments.split)
    pixels, confidence, correct = sums = reliability(segmenter, dataset.testing())
    print("pixels  confidence  accuracy")
    for count, sure, right in sums.T[pixels > 0]:
        print(f"{count / pixels.sum():6.1%}  {sure / count:10.3f}  {right / count:8.3f}")
    print(f"expected calibration error: {abs(confidence - correct).sum() / pixels.sum():.4f}")


if __name__ == "__main__":
    main()
