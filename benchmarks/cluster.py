"""What the local cluster's TLS costs, and what placing shards by hand gains over leaving it to Dask.

    python benchmarks/cluster.py start [--repeats 15]
    python benchmarks/cluster.py train DATASET [--split train] [--repeats 3]
    python benchmarks/cluster.py placement

`start` and `train` compare with a cluster that has no TLS, so run them on a machine that is yours alone.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from unittest import mock

import numpy as np
from distributed import Security

from pottics_dask import Segmenter, open_dataset
from pottics_dask.execution.cluster import Cluster
from pottics_dask.execution.local import local_client
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Workers


def compare_tls(job: Callable[[], object], repeats: int) -> None:
    """Median wall and CPU seconds, workers included, of a job that is run in turn with and without TLS."""
    costs: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for tls in [False, True] * repeats:
        with contextlib.nullcontext() if tls else mock.patch.object(Security, "temporary", Security):
            wall, cpu = time.perf_counter(), sum(os.times()[:4])
            job()
            costs[tls].append((time.perf_counter() - wall, sum(os.times()[:4]) - cpu))
        print("TLS" if tls else "plain", "{:.2f} s, {:.2f} CPU s".format(*costs[tls][-1]), flush=True)
    for index, clock in enumerate(["wall", "CPU"]):
        secure, plain = (statistics.median(cost[index] for cost in costs[tls]) for tls in (True, False))
        added = f"{secure - plain:+.2f} s, {secure / plain - 1:+.1%}"
        print(f"==> {clock}: {secure:.2f} s with TLS, {plain:.2f} s without: {added}")


def start(arguments: argparse.Namespace) -> None:
    def job() -> None:
        with local_client(2) as client:
            client.run(int)

    compare_tls(job, arguments.repeats or 15)


def train(arguments: argparse.Namespace) -> None:
    dataset = open_dataset(arguments.dataset, arguments.split)

    def job() -> None:
        with tempfile.TemporaryDirectory() as store:
            Segmenter(pixel_network="never", store=store, workers=2, verbose=False).fit(dataset)

    compare_tls(job, arguments.repeats or 3)


def placement(arguments: argparse.Namespace) -> None:
    """Rounds of a 20 ms task on each of 16 shards, before and after two workers become four.

    A round lasts as long as its busiest worker, so this gives the mean number of tasks that it had.
    """

    def work(shard: np.ndarray) -> int:
        time.sleep(0.02)
        return os.getpid()

    def busiest(workers: Cluster, shards: list[object]) -> float:
        rounds = (workers.gather([workers.submit(work, shard) for shard in shards]) for _ in range(40))
        return statistics.mean(max(Counter(processes).values()) for processes in rounds)

    for name, spread in ("by Dask", Workers.spread), ("by hand", Cluster.spread):
        with local_client(2) as client:
            workers = Cluster(client, Progress(False))
            shards = spread(workers, lambda size, model: np.ones(size), [10**6] * 16, workers.share("model"))
            before = busiest(workers, shards)
            client.cluster.scale(4)
            client.wait_for_workers(4)
            print(f"==> placed {name}: {before:.1f} on two workers, {busiest(workers, shards):.1f} on four")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    rows = parser.add_subparsers(required=True)
    for row in (start, train, placement):
        command = rows.add_parser(row.__name__)
        command.set_defaults(row=row)
        if row is not placement:
            command.add_argument("--repeats", type=int)
        if row is train:
            command.add_argument("dataset")
            command.add_argument("--split")
    arguments = parser.parse_args()
    arguments.row(arguments)


if __name__ == "__main__":
    main()
