"""`Workers` on a Dask cluster whose workers may come, go, or be killed by what they are given."""

import contextlib
import operator
import threading
import time
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, Self, TypeVar

import dask
import dask.bag
from distributed import Client, Future, KilledWorker, as_completed

from pottics_dask.data import Sample
from pottics_dask.errors import ImageError, InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.remote import wait_limit, why_stalled
from pottics_dask.execution.requirements import Requirements, check_this_worker
from pottics_dask.execution.workers import BATCH, Crashed, Handle, Workers, on_one_thread
from pottics_dask.store import usage

T = TypeVar("T")

_AHEAD = 4  # partitions waiting for each thread
_LOOK = 0.5  # seconds between looks at who the workers are
_WATCH = 5  # seconds between looks at whether tasks can run
_SPARE = 16  # shards at least, on a cluster that may grow


class _Results(list[Any]):
    """A partition's results, with the records and time that they took."""

    usage: usage.Usage


@dataclass
class _Placement:
    """For each part of one `spread`: the call that makes it, and its worker and result."""

    calls: list[tuple[Any, ...]]
    parts: dict[int, tuple[str | None, Future]] = field(default_factory=dict)
    threads: dict[str, int] | None = None  # of each worker, when the parts were last placed


@dataclass(frozen=True)
class _Part:
    """The handle of one part, which stays good when the part moves."""

    placement: _Placement
    index: int


class Cluster(Workers):
    """Runs everything on a Dask cluster, with the same results as `Workers`.

    Parameters
    ----------
    client : distributed.Client
    progress : Progress
    requirements : Requirements, optional
        What each task checks of its worker. None for the local cluster, whose workers are like this process.
    """

    def __init__(self, client: Client, progress: Progress, requirements: Requirements | None = None) -> None:
        super().__init__(progress)
        self.client, self.requirements = client, requirements
        self._last_look: tuple[float, dict[str, int]] = time.monotonic(), client.nthreads()
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._stalled: str | None = None  # why the run was given up

    @contextlib.contextmanager
    def watched(self) -> Iterator[Self]:
        """Give up when workers stay absent or paused: Dask would wait for ever. Leave no task behind."""
        ended = threading.Event()
        threading.Thread(target=self._watch, args=(ended, wait_limit()), daemon=True).start()
        try:
            yield self
        except KilledWorker as error:
            raise OSError(
                "Workers died again and again, most likely for lack of memory. Finished work is kept; "
                "run again with fewer --workers or a smaller --size."
            ) from error
        except CancelledError as error:
            if self._stalled:
                raise InputError(f"{self._stalled} Finished work is kept.") from None
            raise OSError("The cluster went away. Finished work is kept; run again to go on.") from error
        finally:
            ended.set()
            self._cancel()

    def _watch(self, ended: threading.Event, seconds: float) -> None:
        since = time.monotonic()
        while not ended.wait(min(_WATCH, seconds / 4)):
            # A client that has lost its scheduler cancels its futures by itself.
            with contextlib.suppress(OSError, RuntimeError, CancelledError):
                waiting = not all(future.done() for future in self._owned())
                why = self.client.run_on_scheduler(why_stalled) if waiting else None
                if why is None:
                    since = time.monotonic()
                elif time.monotonic() - since > seconds:
                    self._stalled = why.format(seconds)
                    self._cancel()

    def _cancel(self) -> None:
        if (futures := self._owned()) and self.client.status == "running":
            self.client.cancel(futures)

    def _owned(self) -> list[Future]:
        with self._lock:
            return list(self._futures)

    def _own(self, future: Future) -> Future:
        with self._lock:
            self._futures.add(future)
        return future

    def _threads(self) -> dict[str, int]:
        """The number of threads, by each worker's address."""
        if time.monotonic() - self._last_look[0] > _LOOK:
            self._last_look = time.monotonic(), self.client.nthreads()
        return self._last_look[1]

    def slots(self) -> int:
        return max(1, sum(self._threads().values()))

    def shards(self, items: int, most: int) -> int:
        spare = 0 if self.requirements is None else max(_SPARE, _AHEAD * self.slots())
        return max(super().shards(items, most), min(items, spare))

    def share(self, value: Any) -> Handle:
        # A task, unlike scattered data, is rebuilt when its worker dies.
        with _large_graphs():
            return self._submit(None, (_identity, self._resolved(value)))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        homes = (self._located(part)[0] for part in arguments if isinstance(part, _Part))
        return self._submit(next(homes, None), (function, *map(self._resolved, arguments)))

    def _submit(self, worker: str | None, call: tuple[Any, ...]) -> Future:
        options = {"workers": worker, "allow_other_workers": worker is not None}
        return self._own(self.client.submit(_run, self.requirements, *call, pure=False, **options))

    def _resolved(self, value: Any) -> Any:
        """`value` with a future in the place of each `_Part`."""
        if isinstance(value, _Part):
            return self._located(value)[1]
        if type(value) in (list, tuple) and any(isinstance(part, _Part) for part in value):
            return type(value)(map(self._resolved, value))
        return value

    def gather(self, handles: list[Handle]) -> list[Any]:
        return self.client.gather(self._resolved(handles))

    def collect(self, label: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = [self.submit(_call, *call) for call in calls]
        with self.progress.track(label, len(futures)) as advance:
            for _ in as_completed(futures, loop=self.client.loop):
                advance(1)
        return [_counted(results)[0] for results in self.gather(futures)]

    def spread(self, function: Callable[..., Any], parts: Sequence[Any], *shared: Any) -> list[Handle]:
        placement = _Placement([(function, self.share(part), *self._resolved(shared)) for part in parts])
        self._place(placement)
        return [_Part(placement, index) for index in range(len(parts))]

    def _located(self, part: _Part) -> tuple[str | None, Future]:
        self._place(part.placement)
        return part.placement.parts[part.index]

    def _place(self, placement: _Placement) -> None:
        """Move as few parts as will even the load. A part moves by being made again on its new worker.

        Left to Dask, parts pile up on the worker that has their shared input, and short tasks follow them
        there while other workers idle. `benchmarks/cluster.py placement` compares the two.
        """
        if (threads := self._threads()) == placement.threads or (placement.parts and not threads):
            return
        placement.threads = threads
        slots: Sequence[str | None] = list(Counter(threads).elements()) or [None]
        room, moving = Counter(islice(cycle(slots), len(placement.calls))), []
        for index in range(len(placement.calls)):
            if index in placement.parts and room[worker := placement.parts[index][0]]:
                room[worker] -= 1
            else:
                moving.append(index)
        for index, worker in zip(moving, room.elements(), strict=True):
            placement.parts[index] = worker, self._submit(worker, placement.calls[index])

    def map(
        self,
        label: str,
        function: Callable[..., T],
        items: Sequence[Any],
        *shared: Any,
        crashed: Crashed = None,
        batch: int = BATCH,
    ) -> Iterator[T]:
        for results in self._partitions(label, (function, *shared), items, _fetched, crashed, batch):
            yield from results

    def keep(
        self, label: str, function: Callable[..., Any], items: Sequence[Any], *shared: Any
    ) -> list[Handle]:
        handles = list(self._partitions(label, (function, *shared), items, _finished, None, BATCH))
        for used in self.gather([self.submit(operator.attrgetter("usage"), handle) for handle in handles]):
            usage.current().add(used)
        return handles

    def _partitions(
        self,
        label: str,
        call: tuple[Any, ...],
        items: Sequence[Any],
        fetch: Callable[[Future], T],
        crashed: Crashed,
        batch: int,
    ) -> Iterator[T | list[Any]]:
        """What `fetch` makes of each partition, in order.

        Bags are submitted a few at a time, so that neither the scheduler's tasks nor the results that wait
        for the driver grow with the number of images.
        """
        job = self.share(call)
        size = max(1, min(batch, len(items) // (8 * self.slots())))
        running: deque[Future] = deque()
        submitted = 0
        with self.progress.track(label, len(items)) as advance:
            for done in range(0, len(items), size):
                while submitted < len(items) and len(running) < _AHEAD * (slots := self.slots()):
                    running += self._bag(items[submitted : submitted + size * slots], size, job, -submitted)
                    submitted += size * slots
                try:
                    results: list[Any] = [fetch(running.popleft())]
                except KilledWorker:
                    # Dask blames every task that a dead worker held, so each suspect is tried alone.
                    for future in running:
                        future.exception()
                    results = [self._alone(item, job, fetch, crashed) for item in items[done : done + size]]
                advance(min(size, len(items) - done))
                yield from results

    def _bag(self, items: Sequence[Any], size: int, job: Future, priority: int) -> list[Future]:
        bag = dask.bag.from_sequence(items, partition_size=size)
        bag = bag.map_partitions(_apply, dask.delayed(job, traverse=False), self.requirements)
        with _large_graphs():
            return list(map(self._own, self.client.compute(bag.to_delayed(), priority=priority)))

    def _alone(self, item: Any, job: Future, fetch: Callable[[Future], T], crashed: Crashed) -> T | list[Any]:
        future = self._submit(None, (_apply, [item], job, None))  # a bag would have the failed one's key
        try:
            return fetch(future)
        except KilledWorker as error:
            sample = getattr(item, "sample", item)
            if error.task != future.key or not isinstance(sample, Sample):
                raise
        why = (
            f"{sample.image}: crashed its worker, or took all its memory, whenever it was tried. "
            "Export it again, scale it down, or give each worker more memory with fewer --workers."
        )
        if crashed is None:
            raise ImageError(why, {sample.name: why})
        return [crashed(item, why)]


def _fetched(partition: Future) -> _Results:
    return _counted(partition.result())


def _counted(results: _Results) -> _Results:
    usage.current().add(results.usage)
    return results


def _finished(partition: Future) -> Future:
    if error := partition.exception():
        raise error
    return partition


@contextlib.contextmanager
def _large_graphs() -> Iterator[None]:
    """Models and images given as arrays are meant to travel in the graph."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _identity(value: T) -> T:
    return value


def _run(requirements: Requirements | None, function: Callable[..., T], *arguments: Any) -> T:
    if requirements:
        check_this_worker(requirements)
    return on_one_thread(function, *arguments)


def _call(function: Callable[..., Any], *arguments: Any) -> _Results:
    results = _Results()
    with usage.recording() as results.usage:
        results.append(function(*arguments))
    return results


def _apply(items: list[Any], job: tuple[Any, ...], requirements: Requirements | None) -> _Results:
    (function, *shared), results = job, _Results()
    with usage.recording() as results.usage:
        results.extend(_run(requirements, function, item, *shared) for item in items)
    return results
