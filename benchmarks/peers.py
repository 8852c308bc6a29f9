"""Time each stage and its peer in turn, on the same images and the same core. Prints medians and ratios.

    python benchmarks/peers.py MODEL VOC2007 --python PEERS/bin/python

MODEL has the default settings. docs/performance.md says how to make the peers' environment.
"""

import argparse
import contextlib
import dataclasses
import os
import pickle
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from timing import segment, timed
from tqdm import tqdm

from pottics_dask.baselines.mean_shift import mean_shift
from pottics_dask.config.stages import MeanShiftSettings
from pottics_dask.crf import measure_evidence
from pottics_dask.data import Sample, open_dataset, read_image, read_labels
from pottics_dask.features.descriptors import describe_gradients, grid
from pottics_dask.features.vectors import encode, image_vector
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.proposals import propose
from pottics_dask.regions import class_counts
from pottics_dask.store import Store
from pottics_dask.unaries import PatchUnary

ROWS = (  # the work, our job, the peer and its job
    ("Whole prediction, JPEG to PNG", "whole", "Selective Search, fast", "selective_search"),
    ("Whole prediction, JPEG to PNG", "whole", "scikit-image features + random forest", "forest"),
    ("100 ranked proposals", "proposals", "Selective Search, fast", "selective_search"),
    ("Dense SIFT, projection, Fisher encoding", "encoding", "VLFeat SIFT + the faster encoder", "fisher"),
    ("Mean-shift regions", "mean shift", "EDISON", "edison"),
    ("Pooling + CRF inference", "crf", "pydensecrf2, 5 iterations", "dense_crf"),
    ("The same, with segment and context classifiers", "after unaries", "pydensecrf2", "dense_crf"),
)
STEP = 4  # about 33,000 patches; the default's 6 would favour us, as VLFeat's cost is mostly per pixel
FOREST_IMAGES = 12

Peer = Callable[..., tuple[float, Any]]


@contextlib.contextmanager
def peers(python: str) -> Iterator[Peer]:
    """A function that runs a job of peer_jobs.py, and gives its CPU seconds and its result."""
    command = [python, Path(__file__).with_name("peer_jobs.py")]
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=one_thread) as process:

        def ask(job: str, *arguments: Any) -> tuple[float, Any]:
            pickle.dump((job, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield ask


def prediction(sample: Sample, image: np.ndarray, model: Model, peer: Peer) -> dict[str, float]:
    return {
        "whole": timed(segment, sample.image, model)[0],
        "selective_search": peer("selective_search", image)[0],
        "proposals": timed(propose, image, 100)[0],
        "forest": peer("forest", sample.image.path.read_bytes())[0],
    }


def encoding(image: np.ndarray, model: Model, peer: Peer) -> dict[str, float]:
    config, vocabulary = model.config, model.learned.scorer.features.vocabularies[0]

    def ours() -> int:
        sift = describe_gradients(image, STEP, config.cells)
        image_vector(encode([sift], [vocabulary], config.normalisation, config.assignments), 0)
        return sift.shape[0] * sift.shape[1]

    points = [len(grid(length, STEP)) for length in image.shape[:2]]
    seconds, patches = timed(ours)
    theirs, their_patches = peer("fisher", image, points, STEP, config.cells, dataclasses.astuple(vocabulary))
    assert patches == their_patches
    return {"encoding": seconds, "fisher": theirs, "patches": patches}


def faster_level(images: list[np.ndarray], model: Model, peer: Peer) -> int:
    """Of EDISON's two speed-ups, judged on a piece of each image."""
    pieces = [image[100:200, 100:200].copy() for image in images]
    settings = dataclasses.astuple(MeanShiftSettings.of(model.config))
    return min((1, 2), key=lambda level: np.median([peer("edison", p, *settings, level)[0] for p in pieces]))


def regions(image: np.ndarray, labels: np.ndarray, model: Model, peer: Peer, level: int) -> dict[str, float]:
    settings, figures = dataclasses.astuple(MeanShiftSettings.of(model.config)), {}
    runs = {
        "mean shift": timed(mean_shift, image, *settings),
        "edison": peer("edison", image, *settings, level),
    }
    for job, (seconds, found) in runs.items():
        counts = class_counts(found, labels, len(model.encoding.names))
        figures |= {
            job: seconds,
            f"{job} count": len(counts),
            f"{job} purity": counts.max(1).sum() / counts.sum(),
        }
    return figures


def smoothing(image: np.ndarray, model: Model, peer: Peer) -> dict[str, float]:
    """Both sides are given the unaries, and end with each pixel's label."""
    scene = Segmentation(image, model, Store(None))
    unary, _ = scene.unary, scene.proposals
    # Alone, the unaries' evidence is the cut, the pooling and the edges. `regions` adds the classifiers'.
    plain = PatchUnary(unary.posteriors, unary.passed, unary.shape, unary.step, unary.sigmas)
    pooling = timed(measure_evidence, scene.image, plain, scene.proposals, scene.cpmc, model.config)[0]
    evidence = timed(lambda: scene.regions)[0]
    inference = timed(scene.labels, "pottics")[0]
    posteriors = unary.dense().reshape(-1, unary.classes)
    theirs = peer("dense_crf", scene.image, -np.log(posteriors.T.clip(1e-6), order="C"))[0]
    return {"crf": pooling + inference, "after unaries": evidence + inference, "dense_crf": theirs}


def report(figures: dict[str, list[float]]) -> None:
    median = {name: np.median(values) for name, values in figures.items()}
    print("| Work | Ours, ms | Peer | Its ms | Ratio |\n|---|---|---|---|---|")
    for work, job, name, other in ROWS:
        ours, theirs = 1e3 * median[job], 1e3 * median[other]
        print(f"| {work} | {ours:.1f} | {name} | {theirs:.0f} | {theirs / ours:.1f} |")
    print(f"\nMedian CPU times over {len(figures['whole'])} images")
    print(f"encoding: {median['patches']:.0f} patches on both sides")
    for job in ("mean shift", "edison"):
        count, purity = np.mean(figures[f"{job} count"]), figures[f"{job} purity"]
        print(f"{job}: {count:.0f} regions; purity {np.mean(purity):.3f}, median {np.median(purity):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--python", required=True, help="of the peers' environment")
    parser.add_argument("--split", default="test", help="default: %(default)s")
    parser.add_argument("--images", type=int, default=16, help="spread over the split; default: %(default)s")
    arguments = parser.parse_args()
    model, dataset = Model.load(arguments.model), open_dataset(arguments.dataset, arguments.split)
    samples = [dataset[int(at)] for at in np.linspace(0, len(dataset) - 1, arguments.images)]
    images, masks = [read_image(s.image) for s in samples], [read_labels(s, model.encoding) for s in samples]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # the peers' process inherits it

    figures = defaultdict(list)
    with peers(arguments.python) as peer, threadpool_limits(1):
        peer("fit_forest", images[:FOREST_IMAGES], masks[:FOREST_IMAGES])
        level = faster_level(images, model, peer)
        for turn, at in enumerate(tqdm([0, *range(len(samples))], unit="image", disable=None)):
            found = prediction(samples[at], images[at], model, peer) | encoding(images[at], model, peer)
            found |= regions(images[at], masks[at], model, peer, level) | smoothing(images[at], model, peer)
            for name, value in found.items() if turn else ():  # the first turn warms both sides up
                figures[name].append(value)
    report(figures)


if __name__ == "__main__":
    main()
