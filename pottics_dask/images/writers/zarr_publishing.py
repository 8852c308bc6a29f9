"""Move a finished Zarr directory to its destination, and verify later that it is unedited."""

import hashlib
import itertools
import json
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pottics_dask.io import files
from pottics_dask.io.listing import Status, below, concurrently
from pottics_dask.io.source import is_url

_GROUP_HEADERS = ("zarr.json", ".zgroup", ".zattrs")
_HEADERS = (*_GROUP_HEADERS, ".zarray")
_UNFINISHED = "pottics-unfinished"  # a marker file that exists during an upload
_WRITE_TIME_TOLERANCE = 0.1  # seconds


def compute_checksum(location: str, attributes: Mapping[str, Any]) -> str:
    """Hash the root group's `attributes`, and the name and content of each of the group's other files."""

    def hash_member(name: str) -> str:
        return hashlib.sha256(files.read(f"{location}/{name}")).hexdigest()

    names = sorted(name for name in _list_members(location) if name not in _GROUP_HEADERS)
    digests = concurrently(hash_member, names, remote=is_url(location))
    return hashlib.sha256(json.dumps([attributes, names, digests], sort_keys=True).encode()).hexdigest()[:32]


def read_zarr_stamp(location: str) -> str | None:
    """Return the stamp that `write_zarr` stored, after verifying the checksum of all data and metadata.

    Parameters
    ----------
    location : path or URL

    Returns
    -------
    str or None
        Empty if another program wrote or edited the directory. None if it is missing or unfinished.
    """
    if not (members := _list_members(location)):
        return "" if _is_regular_file(location) else None
    if _UNFINISHED in members:
        return None
    attributes = _read_attributes(location)
    match attributes.pop("pottics", None):
        case {"stamp": str(stamp), "checksum": checksum} if checksum == compute_checksum(
            location, attributes
        ):
            return stamp
        case {"stamp": str(stamp), "chunks": size_digest} if _matches_size_digest(members, size_digest):
            return stamp
    return ""


def publish_zarr(draft: Path, location: str) -> None:
    """Replace `location` by the directory `draft`, whose parent is a scratch directory.

    An identical output is left untouched, because the run that published it may be reading it.
    """
    signature = _read_attributes(str(draft))["pottics"]

    def is_published() -> bool:
        return _read_attributes(location).get("pottics") == signature and bool(read_zarr_stamp(location))

    if is_published():
        return
    if is_url(location):
        _upload(draft, location, signature["checksum"].encode())
        return
    try:
        if Path(location).exists():
            Path(location).rename(draft.with_name("old"))
    except FileNotFoundError:  # another run is replacing it
        pass
    try:
        draft.rename(location)
    except OSError:
        if not is_published():
            raise


def _list_members(location: str) -> dict[str, Status]:
    """List the files, without consolidated metadata and the hidden files of file managers."""
    return {
        name: member
        for name, member in below(location).items()
        if _is_header(name) or not posixpath.basename(name).startswith(".")
    }


def _is_regular_file(location: str) -> bool:
    if not is_url(location):
        return Path(location).is_file()
    with files.remote(location) as (system, path):
        return system.isfile(path)


def _read_attributes(location: str) -> dict[str, Any]:
    """Return the root group's attributes, or none if they are missing or invalid."""
    for name in (".zattrs", "zarr.json"):
        try:
            document = json.loads(files.read(f"{location}/{name}"))
            return dict(document if name == ".zattrs" else document["attributes"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            continue
    return {}


def _matches_size_digest(members: Mapping[str, Status], size_digest: str) -> bool:
    """Verify an output of release 0.2, which hashed only the chunks' sizes.

    Its headers were written last, so a newer chunk was edited even if its size is unchanged.
    """
    chunks = {name: member for name, member in members.items() if "/" in name and not _is_header(name)}
    sizes = sorted((name, member.size) for name, member in chunks.items())
    deadline = max(members[name].written for name in members if _is_header(name)) + _WRITE_TIME_TOLERANCE
    is_unmodified = all(chunk.written <= deadline for chunk in chunks.values())
    return is_unmodified and hashlib.sha256(json.dumps(sizes).encode()).hexdigest()[:16] == size_digest


def _is_header(name: str) -> bool:
    return posixpath.basename(name) in _HEADERS


def _get_rank(name: str) -> int:
    """Return 0 for the file that defines the group, 1 for its attributes, 2 for a level's, 3 for a chunk."""
    return 0 if name in ("zarr.json", ".zgroup") else 1 if name == ".zattrs" else 2 if _is_header(name) else 3


def _upload(draft: Path, url: str, checksum: bytes) -> None:
    """A bucket cannot rename. A Zarr does not open without headers, so they are removed first and added last.

    Once the old files are removed, the marker contains `checksum`. A second run that uploads the same content
    then removes nothing.
    """
    marker, old_names = f"{url}/{_UNFINISHED}", set(below(url))
    if _UNFINISHED not in old_names or _read_marker(marker) != checksum:
        files.write(marker, b"")
        for _, names in itertools.groupby(sorted(old_names - {_UNFINISHED}, key=_get_rank), _get_rank):
            concurrently(files.remove, [f"{url}/{name}" for name in names], remote=True)
        files.write(marker, checksum)
    for _, names in itertools.groupby(sorted(below(str(draft)), key=_get_rank, reverse=True), _get_rank):
        concurrently(lambda name: files.upload_file(draft / name, f"{url}/{name}"), list(names), remote=True)
    files.remove(marker)


def _read_marker(marker: str) -> bytes | None:
    try:
        return files.read(marker)
    except FileNotFoundError:
        return None
