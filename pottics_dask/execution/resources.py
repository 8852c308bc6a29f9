"""What a run may use: a store, and this process, a local cluster or somebody else's."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pottics_dask.data import Sample
from pottics_dask.errors import InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Threads, Workers
from pottics_dask.io import files
from pottics_dask.io.temporary import remove_orphaned_directories
from pottics_dask.store import Store

if TYPE_CHECKING:
    from distributed import Client

_FEW = 8  # images that are done here sooner than a cluster starts
_FEW_TO_DECODE = 3000


@dataclass(frozen=True)
class Resources:
    """The store and the workers that the user chose, as in `Segmenter`'s parameters of these names."""

    store: str
    workers: int | None = None  # None for as many as cores and memory allow
    scheduler: str | None = None
    client: "Client | None" = None  # never closed here
    verbose: bool = True

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise InputError(f"workers must be 0 or more, not {self.workers}")

    @property
    def records(self) -> Store:
        location = files.absolute(self.store)
        files.require_writable(location, folder=True)
        return Store(location)

    @contextlib.contextmanager
    def start(
        self,
        samples: Sequence[Sample],
        out: str = "",
        *,
        decoding: bool = False,
        isolated: bool = False,
        tasks: int = 0,
    ) -> Iterator[Workers]:
        """Start or connect to the workers for a job. Unless told otherwise, small jobs stay in this process.

        Parameters
        ----------
        samples : sequence of Sample
            The images that the job reads.
        out : str
            The folder that it writes to, if any.
        decoding : bool
            Whether it only decodes the images, for which threads are enough.
        isolated : bool
            Use other processes however few the images are, because one might crash its process.
        tasks : int
            How many photos' worth of work there is, where large images make that more than their number.
        """
        remove_orphaned_directories()
        images, progress = max(len(samples), tasks), Progress(self.verbose)
        no_cluster = self.client is None and not self.scheduler
        automatic, here = no_cluster and self.workers is None, no_cluster and self.workers == 0
        in_memory = any(
            "memory://" in str(place) for place in (self.store, out, *(s.image for s in samples[:1]))
        )
        if in_memory and not (here or automatic):
            raise InputError("Workers cannot see this process's memory:// files. Pass --workers 0.")
        if images == 0 or here or (automatic and (in_memory or (images <= _FEW and not isolated))):
            yield Workers(progress)
            return

        if automatic and decoding and images <= _FEW_TO_DECODE:
            yield Threads(progress)
            return

        from pottics_dask.execution import cluster, local, remote, requirements

        scheduler = remote.configured_scheduler() if automatic else self.scheduler
        with contextlib.ExitStack() as stack:
            if self.client is None and not scheduler:
                client, required = stack.enter_context(local.local_client(self.workers, images)), None
            else:
                client = self.client or stack.enter_context(remote.connect(str(scheduler), progress))
                remote.await_worker(client, progress)
                required = requirements.check_cluster(client, samples, out)
            yield stack.enter_context(cluster.Cluster(client, progress, required).watched())
