"""Our CRF against dense CRF on the same unary, with its settings and a class bias tuned on training images.

    python benchmarks/dense_crf.py VOC2007 --train trainval --python PEERS/bin/python

It is tuned as ours is, on out-of-fold unaries, but at every third pixel. docs/performance.md says how to make
the peers' environment.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterable
from unittest import mock

import numpy as np
from peers import Peer, peers

from pottics_dask import Segmenter, open_dataset
from pottics_dask.config import DEFAULT_STORE
from pottics_dask.crf.training.choosing import climb
from pottics_dask.data import read_image, read_labels, working_labels
from pottics_dask.evaluation import Scores, confusion_entries
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.training import train as training
from pottics_dask.unaries import Unary

STRIDE = 3
LADDERS = [
    ("bias", (0, 0.5, 0.75, 1, 1.5)),
    ("bilateral", (0.5, 1, 2, 4, 10, 20)),
    ("reach", (10, 20, 40, 80, 160)),
    ("colour", (3, 6, 13, 26)),
    ("bias", (0, 0.5, 0.75, 1, 1.5)),
]


@dataclasses.dataclass(frozen=True)
class Settings:
    bias: float = 1  # times that of rp-bias
    bilateral: float = 4
    reach: float = 40
    colour: float = 13


def case(image: np.ndarray, unary: Unary, truth: np.ndarray, stride: int) -> tuple[np.ndarray, ...]:
    drawn = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    posteriors = unary.dense()[drawn]
    return image[drawn].copy(), -np.log(posteriors.clip(1e-6)), truth[drawn].copy()


def score(
    cases: Iterable[tuple[np.ndarray, ...]], settings: Settings, bias: np.ndarray, stride: int, peer: Peer
) -> Scores:
    classes = len(bias)
    confusion = np.zeros((classes, classes + 1), np.int64)
    kernels = 3 / stride, settings.bilateral, settings.reach / stride, settings.colour
    for image, energies, truth in cases:
        flat = np.array((energies - settings.bias * bias).reshape(-1, classes).T, np.float32, order="C")
        labels = np.frombuffer(peer("dense_crf", image, flat, *kernels)[1], np.int16).reshape(truth.shape)
        entries, counts = confusion_entries(truth, labels, classes)
        confusion.flat[entries] += counts
    return Scores(("",) * classes, confusion)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="one whose images are worked on at their own size")
    parser.add_argument("--train", required=True)
    parser.add_argument("--test", default="test")
    parser.add_argument("--python", required=True, help="that of the peers' environment")
    parser.add_argument("--features", default="fisher")
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    train, test = (open_dataset(arguments.dataset, split) for split in (arguments.train, arguments.test))
    segmenter = Segmenter(
        features=arguments.features, pixel_network="never", store=arguments.store, workers=arguments.workers
    )
    with mock.patch.object(training, "train_crf", wraps=training.train_crf) as spy:
        model = segmenter.fit(train).model_
    print(segmenter.evaluate(test, baselines=True), flush=True)

    examples, _, folds, _ = spy.call_args.args
    run, held_out = folds.run, []
    for example in examples:
        scene = folds.segmentation(example)
        held_out.append(case(scene.image, scene.unary, example.labels(run), STRIDE))
    scenes = (Segmentation(read_image(sample.image), model, run.store) for sample in test)
    truths = (working_labels(read_labels(sample, model.encoding), run.config.size) for sample in test)
    cases = (case(scene.image, scene.unary, truth, 1) for scene, truth in zip(scenes, truths, strict=True))
    bias = model.learned.crf.bias
    with peers(arguments.python) as peer:
        tuning = functools.cache(lambda settings: score(held_out, settings, bias, STRIDE, peer).mean_iou)
        settings = climb(Settings(), LADDERS, tuning, 1e-4)
        print(f"Dense CRF, {settings}: {100 * tuning(settings):.1f} held out", flush=True)
        print(f"On the test split: {score(cases, settings, bias, 1, peer)}")


if __name__ == "__main__":
    main()
