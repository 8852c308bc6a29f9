"""The images that one file contains, and the selection of one by name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pottics_dask.errors import InputError
from pottics_dask.images.lazy import LazyImage
from pottics_dask.io.source import Source

_MAX_NAME_BYTES = 100
_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class ImageEntry:
    """One image of a file.

    Attributes
    ----------
    open : callable
        Returns the image as its reader describes it. Use `open_image` to get validated axes.
    name : str
    files : tuple of Source
        All files with pixels of the image, in the same order from each of them. Empty if it has one file.
    series_id : str
        Equal in all DICOM files that form one volume. Empty for any other file.
    path : str
        For Zarr, the image's path within the store. Empty if the image is the store's root.
    """

    open: Callable[[], LazyImage]
    name: str = ""
    files: tuple[Source, ...] = ()
    series_id: str = ""
    path: str = ""


def sanitise_name(name: str) -> str:
    """Return `name` with only letters, digits, "-" and "_", so that it is valid within a file name."""
    safe_name = re.sub(r"[^\w-]+", "_", name).strip("_")
    return safe_name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")


def assign_unique_names(entries: Sequence[ImageEntry]) -> list[ImageEntry]:
    """Sanitise the names. If any is empty or repeated, ignoring case, append each entry's index to all."""
    names = [sanitise_name(entry.name) for entry in entries]
    if "" in names or max(Counter(map(str.casefold, names)).values(), default=1) > 1:
        names = [f"{name}_{index}".lstrip("_") for index, name in enumerate(names)]
    return [replace(entry, name=name) for entry, name in zip(entries, names, strict=True)]


def select_entry(source: Source, entries: Sequence[ImageEntry]) -> ImageEntry:
    """Return the entry named `source.image_name`, or the only entry if that is None."""
    if source.image_name is None and len(entries) == 1:
        return entries[0]
    for entry in entries:
        if entry.name == source.image_name:
            return entry
    names = ", ".join(entry.name for entry in entries[:_MAX_LISTED_NAMES])
    if len(entries) > _MAX_LISTED_NAMES:
        names += f" and {len(entries) - _MAX_LISTED_NAMES} more"
    if source.image_name is None:
        raise InputError(
            f"{source}: contains {len(entries)} images ({names}). "
            "Select one with open_image(path, image_name=...)."
        )
    raise InputError(
        f"{source.file_name}: has no image named {source.image_name!r}. Its images are: {names}."
    )
