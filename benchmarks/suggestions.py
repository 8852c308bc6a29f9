"""Labelling what `suggest` chooses, against labelling as much at random.

python benchmarks/suggestions.py drive cwfid@0.25 --test
python benchmarks/suggestions.py msrc21 --crf --batch 16 --test

The training images are cut into windows. Both arms start from the same random batch, and add a batch in
each round. After each, a pixel network is briefly trained from scratch on the full masks of the chosen
windows, at the scale after the @. With --crf, a quick CRF is trained on whole images instead.
It is scored on the test split with --test, and otherwise on a third of the training images.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pottics_dask import Config, Dataset, Scores, Segmenter, network, open_dataset
from pottics_dask.data import DEFAULT_SIZE, Encoding, read_labels
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers, on_one_thread
from pottics_dask.images import open_scaled
from pottics_dask.images.photos import resample_labels
from pottics_dask.images.windows import cells, whole
from pottics_dask.pipeline.checking import check, require_usable
from pottics_dask.pipeline.model import Learned, Model, fingerprint
from pottics_dask.pipeline.pixel_scores import read_inputs
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.suggestion import image_digest, suggest
from pottics_dask.store import Store
from pottics_dask.unaries.pixel import Blend, PixelModel

WORKERS = Workers(Progress(False))
LESSON = network.Lesson(side=64)
Labelled = list[tuple[np.ndarray, np.ndarray]]  # images and their class indices


def windows(dataset: Dataset, encoding: Encoding, side: int, most: int) -> Labelled:
    """At most `most` labelled windows of one size, equally many from each image; whole images for side 0."""
    rng, found = np.random.default_rng(0), []
    samples = [dataset[at] for at in rng.permutation(len(dataset))[:most].tolist()]
    for sample in samples:
        image, labels = (
            open_scaled(sample.image, encoding.scaling).image.pixels(),
            read_labels(sample, encoding),
        )
        every = cells(whole(labels.shape), (side, side) if side else labels.shape)
        full = [w for w in every if labels[w].size >= side**2 and labels[w].max() >= 0]
        chosen = [full[at] for at in rng.permutation(len(full))[: most // len(samples)]]
        found += [(image.values[window].copy(), labels[window].copy()) for window in chosen]
    return found


def fit_crf(labelled: Labelled, seed: int) -> Model:
    images, masks = [image for image, _ in labelled], [labels.astype(np.uint8) for _, labels in labelled]
    with tempfile.TemporaryDirectory() as store:
        settings = {"effort": "quick", "pixel_network": "never", "seed": seed, "workers": 0, "verbose": False}
        return Segmenter(store=store, **settings).fit(Dataset.from_arrays(images, masks, ignore=255)).model_


def fit_network(encoding: Encoding, scale: float, steps: int, labelled: Labelled, seed: int) -> Model:
    tiles, channels, classes = [], encoding.scaling.channels, len(encoding.names)
    for image, labels in labelled:
        scaled = open_scaled(image, encoding.scaling)
        shape = scaled.image.shape_at(scale)
        tiles.append(
            network.Tile.of(read_inputs(scaled, whole(shape), scale).values, resample_labels(labels, shape))
        )
    first = network.first_network(tiles, channels, classes, seed)
    trained = network.train(first, tiles, channels, LESSON, network.learning_rates(steps), True, [seed])
    pixels = PixelModel(trained, scale, 1, 0.0, Blend(np.zeros(classes, np.float32)))
    return Model(Config(), encoding, Learned(pixels=pixels))


def mean_iou(model: Model, labelled: Labelled, encoding: Encoding) -> float:
    classes = len(encoding.names)
    indices = model.encoding.values if model.learned.crf else np.arange(classes)  # a CRF may lack some
    confusion = np.zeros((classes, classes + 1), np.int64)
    for image, labels in labelled:
        found, known = indices[Segmentation(image, model, Store(None)).labels("pottics")], labels >= 0
        pairs = labels[known].astype(int) * (classes + 1) + found[known]
        confusion += np.bincount(pairs, minlength=confusion.size).reshape(confusion.shape)
    return 100 * Scores(encoding.names, confusion).mean_iou


def simulate(pool: Labelled, fit: Callable, score: Callable, seed: int, options: argparse.Namespace) -> list:
    """The mean IoU after each round, at random and as suggested."""
    order, batch = np.random.default_rng(seed).permutation(len(pool)).tolist(), options.batch
    samples = Dataset.from_arrays([image for image, _ in pool])

    def trained(chosen: list[int]) -> Model:
        return fit([pool[at] for at in chosen], seed)

    chosen, scores = order[:batch], []
    model = trained(chosen)
    for _ in range(options.rounds):
        known = np.array([fingerprint(image_digest(samples[at], model)) for at in chosen], np.uint64)
        model = replace(model, learned=replace(model.learned, images=known))  # as `train` records them
        chosen += [int(place.name) for place in suggest(model, samples, batch, WORKERS)]  # named by number
        model = trained(chosen)
        scores.append([score(trained(order[: len(chosen)])), score(model)])
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--test", action="store_true", help="score on the test split")
    parser.add_argument("--crf", action="store_true")
    for name, default in dict(seeds=4, rounds=2, batch=4, side=128, pool=140, steps=300).items():  # noqa: C408
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options, gains = parser.parse_args(), []
    for path, _, given in (dataset.partition("@") for dataset in options.datasets):
        scale = float(given or 1)
        side = 0 if options.crf else min(round(options.side / scale), 320)
        start, dataset = time.process_time(), open_dataset(path)
        train = dataset.training()
        encoding = require_usable(check(train, DEFAULT_SIZE, WORKERS, channels="")[0], False, WORKERS)
        train, test = (train, dataset.testing()) if options.test else (train.without(train[::3]), train[::3])
        pool, scored = (windows(part, encoding, side, options.pool) for part in (train, test))
        fit = fit_crf if options.crf else partial(fit_network, encoding, scale, options.steps)
        score = partial(mean_iou, labelled=scored, encoding=encoding)
        scores = np.array([simulate(pool, fit, score, seed, options) for seed in range(options.seeds)])
        gains.append((scores[..., 1] - scores[..., 0]).mean(1))
        rounds = "; ".join(
            f"{random:.1f} at random, {ours:.1f} as suggested" for random, ours in scores.mean(0)
        )
        cost = f"{len(pool)} to choose from, {time.process_time() - start:.0f} CPU s"
        print(f"{path} ({cost}). Mean IoU by round: {rounds}. Gain {summary(gains[-1])}", flush=True)
    print(f"All sets: gain {summary(np.mean(gains, axis=0))}")


def summary(gains: np.ndarray) -> str:
    """The mean over seeds, and its standard error."""
    return f"{gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


if __name__ == "__main__":
    on_one_thread(main)
