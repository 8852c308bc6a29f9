"""The experiments of Csurka and Perronnin. Finished stages are kept in the store, so a rerun resumes.

python jobs/csurka.py table3 msrc21
python jobs/csurka.py table2 VOC2007
python jobs/csurka.py default VOC2007
"""

import argparse
import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from pottics_dask import Config, Dataset, InputError, Segmenter, open_dataset
from pottics_dask.config import DEFAULT_STORE
from pottics_dask.evaluation import Evaluation
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import Handle
from pottics_dask.pipeline.checking import check, require_usable
from pottics_dask.pipeline.evaluation.scoring import score
from pottics_dask.pipeline.model import Learned, Model
from pottics_dask.pipeline.training.examples import TrainingRun, prepare
from pottics_dask.pipeline.training.unaries import train_unaries

PASSING = "Classes that pass global rejection"
ONE_FIT = {"folds": 1}  # no cross-validation
COLUMNS = list(itertools.product(("fisher", "bov"), ("patch", "mask")))

# Csurka and Perronnin (2008). Table 2 is by the "pixel" measure, which is class accuracy, and by mean IoU.
TABLE_2 = {
    "none": ((39.5, 15.0), (27.7, 15.9), (30.4, 11.6), (17.0, 10.3)),
    "gr1": ((38.7, 21.0), (26.5, 18.8), (36.0, 19.3), (16.3, 11.9)),
    "gr2": ((39.4, 25.8), (36.6, 24.0), (39.8, 24.2), (21.4, 15.9)),
}
TABLE_3 = {
    "building": 84, "grass": 95, "tree": 81, "cow": 67, "sheep": 78, "sky": 89, "aeroplane": 72,
    "water": 77, "face": 87, "car": 71, "bicycle": 86, "pixel accuracy": 77.1,
}  # fmt: skip


def table3(path: str, **options: Any) -> None:
    """MSRC-21: 276 training and 315 test images."""
    train, test = open_dataset(path, "train"), open_dataset(path, "validation,test")
    results = {
        rejection: Segmenter.preset("csurka2008", rejection=rejection, **options | ONE_FIT)
        .fit(train)
        .evaluate(test)
        for rejection in TABLE_2
    }
    scores = [result["meanshift"] for result in results.values()]
    rows = dict(zip(scores[0].names, zip(*(s.accuracies for s in scores), strict=True), strict=True))
    rows["class accuracy"] = tuple(s.class_accuracy for s in scores)
    rows["pixel accuracy"] = tuple(s.pixel_accuracy for s in scores)
    rows["mean IoU"] = tuple(s.mean_iou for s in scores)
    _print_row("rejection", ["published, none", *results])
    for name, values in rows.items():
        _print_row(name, [TABLE_3.get(name, "-"), *(f"{100 * value:.1f}" for value in values)])
    print(f"\n{PASSING}: {results['gr2'].statistics[PASSING]:.2f} an image.")


def table2(path: str, store: str, workers: int | None, **settings: Any) -> None:
    """VOC 2007: all of trainval, by masks or boxes, and the test images that have masks."""
    train, test = _voc(path)
    cells = list(itertools.product(COLUMNS, TABLE_2))
    configs = [
        Config.preset("csurka2008", features=features, level=level, rejection=rejection, **settings | ONE_FIT)
        for (features, level), rejection in cells
    ]
    results = dict(zip(cells, _sweep(configs, train, test, Resources(store, workers)), strict=True))
    print(f"Class accuracy / mean IoU; {len(train)} training and {len(test)} test images.")
    _print_row("rejection", map(", ".join, COLUMNS))
    for rejection, published in TABLE_2.items():
        scores = (results[column, rejection]["meanshift"] for column in COLUMNS)
        _print_row(rejection, (f"{100 * s.class_accuracy:.1f} / {100 * s.mean_iou:.1f}" for s in scores))
        _print_row("  published", (f"{accuracy} / {iou}" for accuracy, iou in published))
    passing = results[COLUMNS[0], "gr2"].statistics[PASSING]
    print(f"\n{PASSING}: {passing:.2f} an image with the background; published 1.4 without.")


def _sweep(
    configs: list[Config], train: Dataset, test: Dataset, resources: Resources
) -> Iterator[Evaluation]:
    """`Segmenter`'s fit and evaluate for each, but checking the images once, which takes as long as a fit."""
    with resources.start(train) as workers:
        verdict, _ = check(train, configs[0].size, workers)
        run = TrainingRun(configs[0], require_usable(verdict, False, workers), resources.records)
        examples = prepare(verdict.usable, run, workers)
        for _, column in itertools.groupby(configs, lambda config: (config.features, config.level)):
            samples: list[Handle] = []
            for config in column:
                _, unaries = train_unaries(
                    examples, dataclasses.replace(run, config=config), workers, samples
                )
                learned = Learned(unaries.scorer)
                model, shared = Model(config, run.encoding, learned), (run.found, run.store, workers)
                result = score(model, test.samples, run.encoding, ["meanshift"], *shared)
                workers.progress.say(
                    f"{config.features}, {config.level}, {config.rejection}: {result['meanshift']}"
                )
                yield result


def default(path: str, **options: Any) -> None:
    """The default CRF and its baselines, on the images of table 2."""
    train, test = _voc(path)
    print(
        Segmenter(pixel_network="never", **options)
        .fit(train)
        .evaluate(test, methods=["pottics", "uo", "rp-bias"])
    )
    print("Published, by their best system: class accuracy {}, mean IoU {}.".format(*TABLE_2["gr2"][0]))


def _voc(path: str) -> tuple[Dataset, Dataset]:
    return open_dataset(path, "trainval", weak_labels=True), open_dataset(path, "test")


def _print_row(title: str, cells: Iterable[object]) -> None:
    print(f"{title:16}" + "".join(f"{cell!s:>16}" for cell in cells))


def main(argv: list[str] | None = None) -> None:
    experiments = {experiment.__name__: experiment for experiment in (table2, table3, default)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("dataset")
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args(argv)
    try:
        experiments[arguments.experiment](arguments.dataset, store=arguments.store, workers=arguments.workers)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


if __name__ == "__main__":
    main()
