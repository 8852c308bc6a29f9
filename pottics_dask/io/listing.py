"""What is known of files without reading them: whether they exist, and whether they have changed."""

import contextlib
import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from pottics_dask.io.files import remote
from pottics_dask.io.source import is_url, is_zarr

T = TypeVar("T")

_REQUESTS = 16  # at once
_FEW = 8  # objects that are asked for one by one, rather than by listing their folder


class Status(NamedTuple):
    size: int
    written: float  # the time of the last write, by the file system's clock; 0 if it keeps none
    changed: float  # the same, where a copy cannot backdate it; 0 for objects, which appear whole
    tag: str  # differs after any change; empty if the file system cannot promise that


def status(location: str) -> Status | None:
    """None if there is no such file. A Zarr folder counts as one file."""
    if is_zarr(location) and (members := below(location)):
        sizes, written, changed, tags = zip(*(members[path] for path in sorted(members)), strict=True)
        tag = hashlib.sha256(repr((sorted(members), tags)).encode()).hexdigest() * all(tags)
        return Status(sum(sizes), max(written), max(changed), tag)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not is_url(location):
            return _local(os.stat(location))  # noqa: PTH116
        with remote(location) as (system, path):
            return _remote(system.info(path))
    return None


def statuses(locations: Iterable[str]) -> dict[str, Status]:
    """Of those that can be found. Objects are listed a folder at a time, which takes a request per 1,000."""
    found: dict[str, Status | None] = {}
    folders = defaultdict(list)
    for location in dict.fromkeys(locations):  # the images of one file repeat its location
        if not is_url(location):
            with contextlib.suppress(OSError):  # whoever reads the file reports the cause
                found[location] = status(location)
        elif location.startswith(("http:", "https:")) or "::" in location:  # no folders to list
            found[location] = Status(0, 0, 0, "")
        else:
            folders[posixpath.dirname(location)].append(location)
    for part in concurrently(_within, list(folders.items()), remote=True):
        found |= part
    return {location: known for location, known in found.items() if known}


def _within(group: tuple[str, list[str]]) -> dict[str, Status | None]:
    folder, locations = group
    if len(locations) <= _FEW:
        return {location: status(location) for location in locations}
    listed = children(folder)
    return {at: status(at) if is_zarr(at) else listed.get(posixpath.basename(at)) for at in locations}


def children(folder: str) -> dict[str, Status | None]:
    """The names in a folder, if it exists, with the status of those that are objects."""
    with contextlib.suppress(FileNotFoundError):
        if not is_url(folder):
            return dict.fromkeys(os.listdir(folder))  # noqa: PTH208
        with remote(folder) as (system, path):
            return {
                posixpath.basename(info["name"].rstrip("/")): _remote(info)
                if info["type"] == "file"
                else None
                for info in system.ls(path, detail=True)
            }
    return {}


def below(folder: str) -> dict[str, Status]:
    """Every file below a folder, hidden ones too, by its path from there. Links are not followed."""
    if is_url(folder):
        with remote(folder) as (system, root):
            listed = system.find(root, detail=True).items()
        return {
            path.removeprefix(root).lstrip("/"): _remote(info)
            for path, info in listed
            if path != root and not path.endswith("/")
        }
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # a draft that has just been published
                path = f"{parent}/{name}"
                found[path[len(folder) + 1 :].replace(os.sep, "/")] = _local(os.lstat(path))
    return found


def concurrently(function: Callable[[Any], T], items: Sequence[Any], *, remote: bool) -> list[T]:
    """`function` of each item: on threads for `remote` requests. For a disk, threads are slower."""
    if not remote or len(items) < 2:
        return list(map(function, items))
    pool = ThreadPoolExecutor(_REQUESTS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _local(found: os.stat_result) -> Status:
    tag = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"
    return Status(found.st_size, found.st_mtime, found.st_ctime, tag)


def _remote(info: dict[str, Any]) -> Status:
    times = (info.get(name) for name in ("LastModified", "last_modified", "mtime", "created"))
    time = next((time for time in times if isinstance(time, datetime | int | float)), 0)
    written = time.timestamp() if isinstance(time, datetime) else time
    if etag := info.get("ETag") or info.get("etag"):
        return Status(info["size"], written, 0, f"{etag} {int(written)}")
    return Status(info["size"] or 0, written, written, "")
