"""The backbone in bfloat16 against float32: its time for an image, and a model's score with each.

python benchmarks/backbone.py MODEL VOC2007 --split test

MODEL was trained with --features dinov2. The two take turns on one core. A CPU without bfloat16 emulates it,
and then only the scores count.
"""

import argparse
import contextlib
import statistics
from dataclasses import replace

import numpy as np
import torch
from timing import timed

from pottics_dask import Scores, open_dataset
from pottics_dask.data import read_labels
from pottics_dask.evaluation import confusion_entries
from pottics_dask.execution.workers import on_one_thread
from pottics_dask.features import devices
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation


class Timer:
    """Stands in for the store, and notes how long each image's tokens take."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def cached(self, stage, inputs, kind, compute):
        seconds, result = timed(compute)
        self.seconds += [seconds] * (stage == "tokens")
        return result


class Emulation(torch.overrides.TorchFunctionMode):
    """Products of bfloat16 as hardware makes them: summed in float32, and then rounded."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("linear", "conv2d", "matmul") and arguments[0].dtype == torch.bfloat16:
            wide = [part.float() if torch.is_tensor(part) else part for part in arguments]
            return function(*wide, **options or {}).bfloat16()
        return function(*arguments, **options or {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--split")
    given = parser.parse_args()
    model = Model.load(given.model)
    scorer, names = model.learned.scorer, model.encoding.names
    models = {}
    for precision in ("bfloat16", None):
        own = replace(scorer, features=replace(scorer.features, precision=precision))
        models[precision or "float32"] = replace(model, learned=replace(model.learned, scorer=own))
    mode = contextlib.nullcontext() if devices.has_bfloat16("cpu") else Emulation()
    devices.has_bfloat16 = lambda _: True
    timers = {name: Timer() for name in models}
    confusions = {name: np.zeros((len(names), len(names) + 1), np.int64) for name in models}
    for sample in open_dataset(given.dataset, given.split):
        truth = read_labels(sample, model.encoding)
        for name, own in models.items():
            with mode:
                labels = on_one_thread(Segmentation(sample.image, own, timers[name]).labels, "pottics")
            entries, counts = confusion_entries(truth, labels, len(names))
            confusions[name].flat[entries] += counts
    for name, timer in timers.items():
        score = 100 * Scores(names, confusions[name]).mean_iou
        print(f"{name}: {statistics.median(timer.seconds):.3f} s an image, mean IoU {score:.2f}")


if __name__ == "__main__":
    main()
