"""The experiments of the Pottics paper. Finished stages are kept in the store, so a rerun resumes.

python jobs/pottics.py table VOC2007 --train trainval --test test
python jobs/pottics.py table VOC2010 --train train --test val --unaries DIR
python jobs/pottics.py balance VOC2007 --train trainval
python jobs/pottics.py select msrc21 --train train,validation
"""

import argparse
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pottics_dask import Dataset, InputError, Segmenter, open_dataset
from pottics_dask.config import DEFAULT_STORE, PRESETS
from pottics_dask.evaluation import Scores

COLUMNS = {"UO": "uo", "RP": "rp", "SP": "sp", "Potts": "potts", "1T": "1t", "Pottics": "pottics"}

# Table 1 of Dann, Gehler, Roth and Nowozin (2012): VOC 2010 val, with TextonBoost unaries.
PUBLISHED = {
    "class accuracy": (26.6, 26.4, 17.6, 25.3, 17.4, 35.6),
    "pixel accuracy": (79.2, 79.7, 77.6, 78.2, 77.3, 78.9),
    "mean IoU": (22.2, 22.4, 14.8, 20.7, 13.8, 27.4),
}


def table(arguments: argparse.Namespace, train: Dataset, options: dict[str, Any]) -> None:
    """Table 1: the paper's six methods, then rp-bias on the same regions, and the default CRF."""
    test = open_dataset(arguments.dataset, arguments.test)
    paper = Segmenter.preset("pottics2012", potts=arguments.potts, **options).fit(train)
    result, default = paper.evaluate(test, baselines=True), Segmenter(**options).fit(train).evaluate(test)
    columns = {title: result[method] for title, method in COLUMNS.items()}
    columns |= {"rp-bias": result["rp-bias"], "default": default["pottics"]}
    _print_measure("Accuracy", columns, "accuracies", ["class accuracy", "pixel accuracy"])
    _print_measure("IoU", columns, "ious", ["mean IoU"])
    sweeps = [run.statistics["ICM iterations of pottics"] for run in (result, default)]
    print("ICM iterations per image: {:.1f}; default {:.1f}; published about 3.".format(*sweeps))


def balance(arguments: argparse.Namespace, train: Dataset, options: dict[str, Any]) -> None:
    """The paper's model on unaries that lean to the background, and with class weights in its loss."""
    test = open_dataset(arguments.dataset, arguments.test)
    for sampling in arguments.sampling:
        paper = Segmenter.preset("pottics2012", sampling=sampling, **options)
        result = paper.fit(train).evaluate(test, baselines=True)
        for title, method in (COLUMNS | {"rp-bias": "rp-bias"}).items():
            print(f"sampling {sampling:g}, hamming loss, {title}: {result[method]}", flush=True)
        weighted = paper.set_params(measure="iou", one_topic=False).fit(train).evaluate(test)
        print(f"sampling {sampling:g}, iou loss, Pottics: {weighted['pottics']}", flush=True)


def select(arguments: argparse.Namespace, train: Dataset, options: dict[str, Any]) -> None:
    """Cross-validated scores on the training images, over the number of topics and then of segments."""
    scores: dict[tuple[int, int], Scores] = {}

    def best_of(candidates: list[tuple[int, int]]) -> tuple[int, int]:
        for topics, segments in (candidate for candidate in candidates if candidate not in scores):
            settings = {"topics": topics, "segments": segments, "one_topic": False}
            found = Segmenter.preset(arguments.preset, **settings, **options).fit(train).validation_
            if found is None:
                raise InputError("Model selection needs at least two different images.")
            scores[topics, segments] = found
            print(f"{topics:3} topics, {segments:3} segments: {found}", flush=True)
        return max(candidates, key=lambda candidate: scores[candidate].mean_iou)

    topics, _ = best_of([(topics, arguments.segments[0]) for topics in arguments.topics])
    print(
        "Best: topics = {}, segments = {}".format(*best_of([(topics, count) for count in arguments.segments]))
    )
    print("Published: 25, 50 and 100 topics did alike; fewer or more than 100 segments did worse.")


def _print_measure(title: str, columns: Mapping[str, Scores], per_class: str, totals: list[str]) -> None:
    names = next(iter(columns.values())).names
    rows = list(
        zip(names, 100 * np.transpose([getattr(s, per_class) for s in columns.values()]), strict=True)
    )
    for total in totals:
        attribute = total.lower().replace(" ", "_")
        rows.append((total, [100 * getattr(scores, attribute) for scores in columns.values()]))
        rows.append(("  published, VOC 2010", PUBLISHED[total]))
    width = max(len(name) for name, _ in rows)
    print(f"{title:{width}}" + "".join(f"{column:>9}" for column in columns))
    print(
        *(f"{name:{width}}" + "".join(f"{value:9.1f}" for value in row) for name, row in rows), "", sep="\n"
    )


EXPERIMENTS = {"table": table, "balance": balance, "select": select}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("dataset")
    parser.add_argument("--train", required=True, help="the split to train on")
    parser.add_argument("--test", default="test", help="the split to score on")
    parser.add_argument(
        "--potts", type=float, nargs="+", default=[0.5], help="table: strengths to choose from"
    )
    parser.add_argument("--sampling", type=float, nargs="+", default=[1, 0.5], help="balance: of patches")
    parser.add_argument("--preset", choices=PRESETS, default="pottics2012", help="select: the model")
    parser.add_argument("--topics", type=int, nargs="+", default=[1, 25, 50, 100])
    parser.add_argument("--segments", type=int, nargs="+", default=[100, 25, 50, 200])
    parser.add_argument("--unaries", help="a folder of outside unaries")
    parser.add_argument("--proposals", help="a folder of outside proposals")
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args(argv)
    options = {name: getattr(arguments, name) for name in ("unaries", "proposals", "store", "workers")}
    options["pixel_network"] = "never"  # the experiments compare CRFs
    try:
        EXPERIMENTS[arguments.experiment](
            arguments, open_dataset(arguments.dataset, arguments.train), options
        )
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


if __name__ == "__main__":
    main()
