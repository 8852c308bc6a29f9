"""Quality and speed of the proposals, on one core, with each source of segments alone as an ablation.

    python benchmarks/proposals.py path/to/VOC2007 --split test

Every figure is the mean over objects of the best intersection over union, at full size, void left out.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from skimage.measure import label
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from pottics_dask.data import VOID, Dataset, Sample, open_dataset, read_image, read_labels, read_objects
from pottics_dask.proposals import Weights, best_overlaps, propose
from pottics_dask.proposals.pool import collect_pool
from pottics_dask.proposals.proposer import analyse, rank_pool
from pottics_dask.proposals.seeds import FAMILIES
from pottics_dask.proposals.weights import SHIPPED

SOURCES = {
    "both (the default)": (FAMILIES, True),
    "min-cuts alone": (FAMILIES, False),
    "hierarchy alone": ((), True),
}
COUNTS = (10, 100, None)


def class_components(sample: Sample, dataset: Dataset) -> np.ndarray:
    """For sets without object masks: each connected piece of a class, from 200 pixels, as an object."""
    if dataset.table is None:
        raise SystemExit("--components needs a dataset that lists its classes")
    pieces = label(read_labels(sample, dataset.table), background=VOID)
    return np.where((pieces > 0) & (np.bincount(pieces.ravel())[pieces] >= 200), pieces, VOID)


def ablate(image: np.ndarray, objects: np.ndarray, weights: Weights) -> dict[str, tuple[int, np.ndarray]]:
    """For each source: the size of its pool, and the (objects, COUNTS) best overlaps."""
    superpixels, hierarchy = analyse(image, weights)
    results = {}
    for name, (families, merged) in SOURCES.items():
        pool = collect_pool(hierarchy, families, merged)
        ranked = rank_pool(pool, hierarchy, superpixels, weights, len(pool.segments))
        tops = [replace(ranked, members=ranked.members[:count]) for count in COUNTS]
        results[name] = len(pool.segments), np.column_stack([best_overlaps(top, objects) for top in tops])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="test", help="default: %(default)s")
    parser.add_argument("--weights", default=SHIPPED, help="an .npz file from jobs/train_proposals.py")
    parser.add_argument("--components", action="store_true", help="score the pieces of the class masks")
    arguments = parser.parse_args()
    dataset, weights = open_dataset(arguments.dataset, arguments.split), Weights.load(arguments.weights)

    propose(read_image(dataset[0].image), weights=weights)  # compiles or loads the kernels
    seconds, rows = [], defaultdict(list)
    for sample in tqdm(dataset, unit="image", disable=None):
        image = read_image(sample.image)
        objects = class_components(sample, dataset) if arguments.components else read_objects(sample)
        start = time.process_time()
        propose(image, weights=weights)
        seconds.append(time.process_time() - start)
        for name, result in ablate(image, objects, weights).items():
            rows[name].append(result)

    print("| Segments | Pool size | Top 10 | Top 100 | Whole pool |\n|---|---|---|---|---|")
    for name, results in rows.items():
        sizes, overlaps = zip(*results, strict=True)
        means = " | ".join(f"{mean:.3f}" for mean in np.vstack(overlaps).mean(axis=0))
        print(f"| {name} | {np.mean(sizes):.0f} | {means} |")
    print(f"\n{len(dataset)} images; median {np.median(seconds):.3f} CPU seconds for the top 100")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
