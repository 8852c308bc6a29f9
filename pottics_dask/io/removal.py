"""Remove many files, by literal path or URL."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pottics_dask.io import files
from pottics_dask.io.listing import below, children, concurrently, status
from pottics_dask.io.source import is_url
from pottics_dask.io.temporary import is_orphaned

_DRAFT_TIMEOUT = 86400  # seconds without a write, after which another host's draft counts as abandoned


def remove_directory(location: str) -> None:
    """Remove a directory tree, as far as possible: another process may be writing to it or removing it."""
    if not is_url(location):
        shutil.rmtree(location, ignore_errors=True)
        return
    members = list(below(location))
    concurrently(files.remove, [f"{location}/{member}" for member in members], remote=True)
    directories = {parent for member in members for parent in PurePosixPath(member).parents}
    with files.remote(location) as (system, root):
        for directory in () if system.async_impl else sorted(directories, reverse=True):
            with contextlib.suppress(OSError):
                system.rmdir(f"{root}/{directory}".removesuffix("/."))


def remove_path(location: str) -> None:
    """Remove a file or a directory tree, if it exists."""
    is_directory = below(location) if is_url(location) else Path(location).is_dir()
    (remove_directory if is_directory else files.remove)(location)


def remove_empty_directory(location: str) -> None:
    """Remove a local directory if it is empty."""
    with contextlib.suppress(OSError):
        if not is_url(location):
            Path(location).rmdir()


def remove_abandoned_drafts(directories: Iterable[str]) -> None:
    """Remove the temporary files and directories that killed runs left directly in `directories`."""
    for directory in directories:
        with contextlib.suppress(OSError):  # an unwritable directory is reported when an output is written
            for name in filter(files.is_draft, children(directory)):
                if is_orphaned(name.split(".")[1]) or _has_timed_out(f"{directory}/{name}"):
                    remove_path(f"{directory}/{name}")


def _has_timed_out(location: str) -> bool:
    members = filter(None, [status(location), *below(location).values()])
    return 0 < max((member.written for member in members), default=0) < time.time() - _DRAFT_TIMEOUT
