"""Identify an input's content, and detect a change of its files without reading them."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pottics_dask.errors import InputError
from pottics_dask.io import files
from pottics_dask.io.listing import Status, status, statuses
from pottics_dask.io.source import JoinedFiles, Source, is_url, is_zarr
from pottics_dask.store import digest


class InputChangedError(InputError):
    """An input changed while it was being read."""


def list_file_locations(source: Source) -> list[str]:
    """List the path or URL of each file of an image. An array has none."""
    return [file.location for file in source.files if isinstance(file.location, str)]


def combine_tags(locations: Sequence[str], file_statuses: Mapping[str, Status]) -> str:
    """Return a tag that changes with any of the files, or "" unless each has a tag in `file_statuses`."""
    tags = [file_statuses[location].tag if location in file_statuses else "" for location in locations]
    return "" if not all(tags) else digest(tags) if len(tags) > 1 else "".join(tags)


def describe_selection(source: Source) -> list[Any]:
    """Return what determines an image apart from its files' content: its name in a file, or their order."""
    if not isinstance(source, JoinedFiles):
        return [] if source.image_name is None else [source.image_name]
    arrangement = [source.time_count, source.slice_count, source.channel_names, bool(source.missing_part)]
    selection = [part.image_name for part in source.parts if part.image_name is not None]
    return selection + (arrangement if source.pattern else [])


def compute_image_digest(source: Source, is_large: bool) -> str:
    """Hash an image's bytes, or use the ETags of objects that are not downloaded whole in any case."""
    locations, selection = list_file_locations(source), describe_selection(source)
    is_read_whole = not (is_large or source.image_name is not None or source.companions)
    if is_read_whole or not locations or not is_url(locations[0]):
        return source.digest()
    if isinstance(source, JoinedFiles):
        return digest([compute_image_digest(part, is_large) for part in source.parts], *selection)
    if tag := combine_tags(locations, statuses(locations)):
        return digest("tag", tag, *selection)
    if selection or locations[1:] or is_zarr(locations[0]) or "::" in locations[0]:
        return source.digest()
    with files.opened(locations[0]) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@dataclass(frozen=True)
class InputVersion:
    """The state of an image's files before they were read.

    Attributes
    ----------
    image : Source
    locations : tuple of str
        The files that must not change. For a member of an archive, the archive.
    signature : str
        A hash of the files' statuses. It differs after a change, even if the old content is then restored.
    shallow_signature : str
        The same without the members of Zarr directories, so that each block can afford to check it.
    is_tracked : bool
        Whether every file has a status that reveals any change.
    """

    image: Source
    locations: tuple[str, ...]
    signature: str
    shallow_signature: str
    is_tracked: bool

    @classmethod
    def from_sources(cls, image: Source, sources: Iterable[Source]) -> "InputVersion":
        """Record the current state of the files of `sources`, which are read to segment `image`."""
        every_location = (location for source in sources for location in list_file_locations(source))
        locations = tuple(dict.fromkeys(location.rpartition("::")[2] for location in every_location))
        file_statuses = _read_statuses(locations)
        is_tracked = isinstance(image.location, str) and all(
            location in file_statuses and file_statuses[location].tag for location in locations
        )
        shallow_signature = _compute_shallow_signature(locations, file_statuses)
        return cls(image, locations, digest(file_statuses), shallow_signature, is_tracked)

    def create_draft_key(self) -> str:
        """Return a key under which blocks may be shared between runs. It is unique unless `is_tracked`."""
        return digest(self.signature, self.shallow_signature) if self.is_tracked else uuid.uuid4().hex

    def require_unchanged(self, *, shallow: bool = False) -> None:
        """Raise InputChangedError if a file has changed. With `shallow`, Zarr directories are not listed."""
        file_statuses = _read_statuses([path for path in self.locations if not (shallow and is_zarr(path))])
        if _compute_shallow_signature(self.locations, file_statuses) != self.shallow_signature or (
            not shallow and digest(file_statuses) != self.signature
        ):
            raise self.create_error()

    def create_error(self) -> InputChangedError:
        """Return the error that reports a change of the image."""
        return InputChangedError(f"{self.image}: changed while it was being segmented. Run again.")


def _read_statuses(locations: Sequence[str]) -> dict[str, Status]:
    file_statuses = statuses(locations)
    for location in locations:
        if location.startswith(("http:", "https:")):  # `statuses` sends no request for these
            with contextlib.suppress(OSError):
                file_statuses[location] = status(location) or file_statuses[location]
    return file_statuses


def _compute_shallow_signature(locations: Sequence[str], file_statuses: Mapping[str, Status]) -> str:
    """Renaming a directory or retargeting a link changes no file's status, so their own inodes count too."""
    entries: list[Any] = [file_statuses.get(location) for location in locations if not is_zarr(location)]
    for location in locations:
        with contextlib.suppress(OSError):
            if not is_url(location):
                entry = os.lstat(location)
                entries.append((entry.st_ino, entry.st_ctime_ns))
    return digest(entries)
