"""Where work runs: in this process, or on a Dask cluster. Every stage is written once, against `Workers`.

A *handle* stands for a value that stays where it was computed. Passed as an argument, alone or in a list, it
arrives as that value.

The store's records that `map`, `keep` and `collect` touch count as needed by the run, so `gc` keeps them.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from pottics_dask.execution.progress import Progress

T = TypeVar("T")
Handle = Any
Crashed = Callable[[Any, str], Any] | None

BATCH = 16  # images: few enough to redo after a loss, and enough to hide a task's cost
_THREADS = 3  # each may hold a decoded photo


class Workers:
    """Runs everything in this process, where a handle is the value itself."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def slots(self) -> int:
        """How many tasks can run at once."""
        return 1

    def shards(self, items: int, most: int) -> int:
        """Into how many parts, of at most `most` items each, to split the work for `spread`."""
        slots = self.slots()
        return min(items, slots * math.ceil(items / slots / most))

    def share(self, value: Any) -> Handle:
        """Send a large argument once rather than with every task."""
        return value

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        """Start `function(*arguments)`. If an argument is a part from `spread`, it runs where that is."""
        return on_one_thread(function, *arguments)

    def gather(self, handles: list[Handle]) -> list[Any]:
        """Wait for the values of the handles, and bring them to this process."""
        return handles

    def collect(self, label: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The results of a few long calls, each given as a function and its arguments."""
        return list(self.map(label, lambda call: self.submit(*call), calls))

    def spread(self, function: Callable[..., Any], parts: Sequence[Any], *shared: Any) -> list[Handle]:
        """`function(part, *shared)` for each part, left on the workers in equal shares.

        Parts are made again when workers come or go, so `function` must give the same result each time.
        """
        return [self.submit(function, part, *shared) for part in parts]

    def map(
        self,
        label: str,
        function: Callable[..., T],
        items: Sequence[Any],
        *shared: Any,
        crashed: Crashed = None,
        batch: int = BATCH,
    ) -> Iterator[T]:
        """`function(item, *shared)` for each item, in order, without holding all the results.

        An image that kills its worker whenever it is tried gives `crashed(item, why)`, or else an ImageError.
        A task takes up to `batch` items.
        """
        with self.progress.track(label, len(items)) as advance:
            for result in self._each(function, items, *shared):
                advance(1)
                yield result

    def _each(self, function: Callable[..., T], items: Sequence[Any], *shared: Any) -> Iterator[T]:
        return (on_one_thread(function, item, *shared) for item in items)

    def keep(
        self, label: str, function: Callable[..., Any], items: Sequence[Any], *shared: Any
    ) -> list[Handle]:
        """As `map`, but the results stay on the workers: a handle for each list of consecutive results."""
        return [list(self.map(label, function, items, *shared))]


class Threads(Workers):
    """Maps over threads of this process. They suit decoding, which is brief and releases the GIL."""

    def _each(self, function: Callable[..., T], items: Sequence[Any], *shared: Any) -> Iterator[T]:
        with ThreadPoolExecutor(_THREADS) as pool:
            yield from pool.map(lambda item: function(item, *shared), items)


def on_one_thread(function: Callable[..., T], *arguments: Any) -> T:
    """BLAS rounds differently on more threads, and a model must not depend on where it was trained."""
    with _thread_pools(len(sys.modules)).limit(limits=1):
        return function(*arguments)


@functools.lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """Looking for libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()
