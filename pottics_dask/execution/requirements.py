"""Whether somebody else's workers can do our work: the same release, and the same files."""

import contextlib
import functools
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from distributed import Client

import pottics_dask
from pottics_dask.data import Sample, Source
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io import files
from pottics_dask.io.source import is_zarr
from pottics_dask.io.tree import join
from pottics_dask.store import runs


@dataclass(frozen=True)
class Requirements:
    """What a worker must have."""

    version: str  # of this package
    places: tuple[tuple[str, Source], ...]  # for each place that it must see: its name, and a file in it

    def unmet(self) -> str | None:
        """What this process lacks, if anything."""
        if pottics_dask.__version__ != self.version:
            return _other_version(pottics_dask.__version__, self.version)
        for what, source in self.places:
            try:
                source.head(1)
            except InputError as error:
                return (
                    f"cannot see {what} ({error}) Workers need the same paths, and credentials of their own: "
                    "those in a URL are not sent to them."
                )
        return None


@functools.lru_cache(maxsize=16)
def check_this_worker(requirements: Requirements) -> None:
    """Every task calls this, so that a worker that joins late is checked too. A pass is remembered.

    A WorkerPlugin would not do: its error stops the worker, which is not ours, and never reaches the run.
    """
    if unmet := requirements.unmet():
        raise InputError(f"A worker that joined later {unmet}")


def check_cluster(client: Client, samples: Sequence[Sample], out: str) -> Requirements:
    """Raise InputError unless the scheduler and every worker can take part in the current run.

    Parameters
    ----------
    client : distributed.Client
    samples : sequence of Sample
        The images that the workers are to read.
    out : str
        The folder that they are to write to, or "".

    Returns
    -------
    Requirements
        Those of workers that join later.
    """
    version = pottics_dask.__version__
    # Asked with the standard library alone, since they may lack this package.
    found = client.run(pkgutil.resolve_name, "pottics_dask:__version__", on_error="return")
    try:
        found["the scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, "pottics_dask:__version__")
    except ImportError as error:
        found["the scheduler"] = error
    others = {who: it for who, it in found.items() if isinstance(it, str | ImportError) and it != version}
    _refuse({who: _other_version(it, version) for who, it in others.items()})

    image = next(filter(None, (_find_readable_file(sample.image) for sample in samples[:8])), None)
    data = [("the data", image)] if image else []
    store = [(f"the store {run.store}", Source(run.location))] if (run := runs.current()) else []
    with _marked(out) as output:
        _refuse(client.run(Requirements(version, (*data, *store, *output)).unmet, on_error="return"))
    return Requirements(version, tuple(store))  # by then the image may have gone


def _find_readable_file(image: Source) -> Source | None:
    """Return the file of `image`, or a Zarr's metadata file, if this process can read its first byte.

    An unreadable image must fail alone, and not be reported as a fault of the workers.
    """
    if not isinstance(location := image.location, str):
        return None
    metadata_names = ("zarr.json", ".zgroup", ".zarray") if is_zarr(location) else ()
    for candidate in map(Source, [*(join(location, name) for name in metadata_names), location]):
        with contextlib.suppress(InputError):
            candidate.head(1)
            return candidate
    return None


@contextlib.contextmanager
def _marked(out: str) -> Iterator[list[tuple[str, Source]]]:
    """Put a file in the output folder, to tell it from a folder of the same name on a worker's own disk."""
    if not out:
        yield []
        return
    files.write(mark := f"{out}/{files.draft_name()}", b"")
    try:
        yield [(f"the output folder {out}", Source(mark))]
    finally:
        files.remove(mark)


def _other_version(theirs: str | ImportError, ours: str) -> str:
    has = "lacks pottics_dask" if isinstance(theirs, ImportError) else f"has pottics_dask {theirs}"
    return f"{has}, but this is {ours}. Install the same version everywhere."


def _refuse(faults: dict[str, object]) -> None:
    """`faults` has text for each unfit worker. A worker that has just left gives an exception instead."""
    if unfit := {who: fault for who, fault in faults.items() if isinstance(fault, str)}:
        first = next(iter(unfit.values()))
        raise InputError(f"{listed([who for who in unfit if unfit[who] == first], 3)}: {first}")
