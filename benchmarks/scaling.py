"""Training, scaling and the first run, a row at a time. Each starts from an empty store.

    python benchmarks/scaling.py crf VOC2007 --split trainval
    python benchmarks/scaling.py train msrc21 --split train,validation
    python benchmarks/scaling.py workers VOC2007 --split trainval --model MODEL
    python benchmarks/scaling.py tenfold msrc21 --split train,validation
    python benchmarks/scaling.py first-run msrc21 --split train --model MODEL

A row that needs a number of images takes the dataset's in turn, cropped a little differently each time round,
so that the store finds no two alike.
"""

import argparse
import functools
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from timing import run_command

from pottics_dask import Segmenter
from pottics_dask.crf.training.trainer import Trainer
from pottics_dask.data import open_dataset, read_image, read_labels
from pottics_dask.execution.cluster import Cluster
from pottics_dask.pipeline.training import crf as crf_training

NO_NETWORK = "--pixel-network", "never"  # its budget does not grow with the data


def write_copies(arguments: argparse.Namespace, count: int, folder: Path) -> Path:
    """A dataset of `count` distinct images with masks."""
    dataset = open_dataset(arguments.dataset, arguments.split)
    samples = [dataset[int(at)] for at in np.linspace(0, len(dataset) - 1, min(count, len(dataset)))]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for index, sample in enumerate(samples):
        image, mask = read_image(sample.image), read_labels(sample, dataset.table).astype(np.uint8)
        for turn, number in enumerate(range(index, count, len(samples))):
            crop = np.s_[turn // 4 :, turn % 4 :]
            Image.fromarray(image[crop]).save(folder / f"images/{number}.jpg", quality=92)
            Image.fromarray(mask[crop]).save(folder / f"masks/{number}.png")
    return folder


def stopwatch(function: Callable[..., Any], *arguments: Any) -> tuple[int, float, Any]:
    """The process, the seconds and the result."""
    start = time.perf_counter()
    result = function(*arguments)
    return os.getpid(), time.perf_counter() - start, result


def crf(arguments: argparse.Namespace, folder: Path) -> None:
    """Dask's overhead is what each round trip takes beyond the work of its busiest worker."""
    spent, spread = Counter(), Cluster.spread

    def load(workers: Cluster, *given: Any) -> Any:
        start, shards = time.perf_counter(), spread(workers, *given)
        workers.gather([workers.submit(id, shard) for shard in shards])
        spent["load"] += time.perf_counter() - start
        return shards

    def round_trip(ask: Callable[..., Any], question: Callable[..., Any], *given: Any) -> list[Any]:
        _, seconds, answers = stopwatch(ask, functools.partial(stopwatch, question), *given)
        busy = sum((Counter({process: task}) for process, task, _ in answers), Counter())
        spent.update(overhead=seconds - max(busy.values()), rounds=1)
        return [answer for *_, answer in answers]

    def timing(function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*given: Any) -> Any:
            _, seconds, result = stopwatch(function, *given)
            spent["train"] += seconds
            return result

        return timed

    def trainer(ask: Callable[..., Any], *given: Any) -> Trainer:
        made = Trainer(functools.partial(round_trip, ask), *given)
        made.train = timing(made.train)
        return made

    count = arguments.images or 964
    dataset = write_copies(arguments, count, folder / "data")
    timers = mock.patch.object(crf_training, "Trainer", trainer)
    mending = mock.patch.object(crf_training, "train_auto_context", timing(crf_training.train_auto_context))
    with timers, mending, mock.patch.object(Cluster, "spread", load):
        Segmenter(topics=50, pixel_network="never", store=folder / "store", workers=2).fit(dataset)
    whole = spent["load"] + spent["train"]
    print(f"==> CRF on {count} stored images: {whole:.1f} s, of which {spent['load']:.1f} to load them")
    share = f"{spent['overhead']:.1f} s, {spent['overhead'] / whole:.0%}"
    print(f"==> Dask's overhead in {spent['rounds']} round trips: {share}")


def train(arguments: argparse.Namespace, folder: Path) -> None:
    data = arguments.dataset, "--split", arguments.split, *NO_NETWORK
    print(f"==> training: {run_command('train', *data, '--model', 'model', '--workers', 2, folder=folder)}")


def workers(arguments: argparse.Namespace, folder: Path) -> None:
    images, costs = write_copies(arguments, arguments.images or 1000, folder / "data") / "images", []
    for count in (1, 2):
        places = "--out", f"masks{count}", "--store", f"store{count}"
        costs.append(
            run_command("predict", arguments.model, images, *places, "--workers", count, folder=folder)
        )
        print(f"==> --workers {count}: {costs[-1]}", flush=True)
    print(f"==> two workers are {costs[0].seconds / costs[1].seconds:.2f} times as fast as one")


def tenfold(arguments: argparse.Namespace, folder: Path) -> None:
    """Both sizes are predicted by the first model, and into stores of their own."""
    few, costs = arguments.images or 500, {"train": [], "predict": []}
    for count in (few, 10 * few):
        data = write_copies(arguments, count, folder / f"data{count}")
        commands = {
            "train": (data, *NO_NETWORK, "--model", f"model{count}"),
            "predict": (f"model{few}", data / "images", "--out", f"masks{count}"),
        }
        for name, given in commands.items():
            costs[name].append(
                run_command(name, *given, "--store", f"{name}{count}", "--workers", 2, folder=folder)
            )
            print(f"==> {name}, {count} images: {costs[name][-1]}", flush=True)
    for name, (small, large) in costs.items():
        print(f"==> {name}: ten times the images take {large.seconds / small.seconds:.1f} times as long")


def first_run(arguments: argparse.Namespace, folder: Path) -> None:
    """With an empty cache of kernels, and again. The difference is the compiler's time."""
    data = write_copies(arguments, arguments.images or 16, folder / "data")
    commands = {
        "predict": (arguments.model, data / "images", "--out", "masks"),
        "train": (data, *NO_NETWORK, "--model", "model"),
    }
    for name, given in commands.items():
        for run in ("first", "second"):
            (place := folder / f"{name}-{run}").mkdir()
            cost = run_command(name, *given, "--workers", 2, folder=place, NUMBA_CACHE_DIR=str(folder / name))
            print(f"==> {name}, {run} run: {cost}", flush=True)


ROWS = {"crf": crf, "train": train, "workers": workers, "tenfold": tenfold, "first-run": first_run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("dataset", type=lambda path: Path(path).resolve(), help="one that lists its classes")
    parser.add_argument("--split", required=True)
    parser.add_argument("--model", type=lambda path: Path(path).resolve(), help="for workers and first-run")
    parser.add_argument("--images", type=int, help="instead of the row's own number")
    arguments = parser.parse_args()
    if arguments.row in ("workers", "first-run") and arguments.model is None:
        parser.error(f"{arguments.row} needs --model")
    with tempfile.TemporaryDirectory() as folder:
        ROWS[arguments.row](arguments, Path(folder))


if __name__ == "__main__":
    main()
