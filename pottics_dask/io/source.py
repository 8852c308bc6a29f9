"""Where bytes come from: a path, an fsspec URL or an array."""

import hashlib
import io
import json
import math
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from pottics_dask.errors import InputError, is_ours
from pottics_dask.io.archives import TooLargeError, open_archive, read_member
from pottics_dask.io.credentials import attach, detach, redact
from pottics_dask.io.variables import select_variable

_PART = 2**24  # values
TIMESTAMP_RESOLUTION = 2.0  # seconds within which some file systems give two writes the same time


def is_url(location: str) -> bool:
    return "://" in location


def is_zarr(location: str) -> bool:
    """Whether it is named as a Zarr folder is, or one within it."""
    return bool(re.search(r"\.zarr(/[^.]*)?(::|$)", location, re.IGNORECASE))


def get_zarr_store(location: str) -> str:
    """Return the location of the Zarr directory that contains `location`, or else `location` itself."""
    return re.sub(r"(?i)(\.zarr)/[^.:]*(?=::|$)", r"\1", location)


def is_address(scheduler: str) -> bool:
    """As opposed to the path of a scheduler file."""
    return is_url(scheduler) or bool(re.fullmatch(r"[^/]+:\d+", scheduler))


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    inner, _, outer = url.partition("::")
    if inner.startswith("zip://") and outer:
        holder = file_system(outer) if is_url(outer) else (fsspec.filesystem("file"), outer)
        return open_archive(*holder), inner.removeprefix("zip://")
    url, options = attach(url)
    system, path = fsspec.url_to_fs(url, **options)
    system.invalidate_cache()  # an old listing would hide what others have written since
    return system, path


def find(url: str) -> list[str]:
    """The files below a URL, by their paths from there."""
    system, root = file_system(url)
    return list(filter(None, (path.removeprefix(root).lstrip("/") for path in system.find(root))))


def array_digest(array: Any) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    for part in _parts(array):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()


def _parts(array: Any, index: tuple[int, ...] = ()) -> Iterator[Any]:
    """An array's values in order, in parts of bounded size, so that a lazy one is never held whole."""
    shape = array.shape[len(index) :]
    if math.prod(shape) <= _PART:
        yield array[index]
    elif step := _PART // math.prod(shape[1:]):
        yield from (array[(*index, slice(at, at + step))] for at in range(0, shape[0], step))
    else:
        yield from (part for at in range(shape[0]) for part in _parts(array, (*index, at)))


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A path, a URL or an array. `title` names an array in messages, and `axes` an image's axes.

    `image_name` selects one image of a file that contains several, such as a scene or a position.
    `companions` are the other files that the reader needs for this image: the rest of a DICOM series or of
    a multi-file OME-TIFF, or the sources of a VRT.
    """

    location: Any  # a str, or a NumPy, Dask, Zarr or xarray array
    title: str = "array"
    axes: str | None = field(default=None, kw_only=True)
    image_name: str | None = field(default=None, kw_only=True)
    companions: tuple["Source", ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.location, str) and is_url(self.location):
            object.__setattr__(self, "location", detach(self.location))

    @classmethod
    def of(cls, thing: Any, title: str = "array") -> "Source":
        if isinstance(thing, Source):
            return thing
        if isinstance(opened := getattr(thing, "source", None), Source):  # a LazyImage
            return opened
        if not isinstance(thing, str | os.PathLike):
            thing = select_variable(thing)
            is_lazy = hasattr(thing, "chunks") and hasattr(thing, "dtype")
            return cls(thing if is_lazy else np.asarray(thing), title)
        text = os.fspath(thing).removeprefix("file://")
        return cls(text if is_url(text) else os.path.abspath(Path(text).expanduser()))  # noqa: PTH100

    @classmethod
    def of_photo(cls, thing: Any, title: str = "array") -> "Source":
        """As `of`, where the array of a Pillow image would be palette indices or CMYK rather than colours."""
        if isinstance(thing, Image.Image) and thing.mode in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
            thing = thing.convert("RGBA" if thing.has_transparency_data else "RGB")
        if isinstance(thing, Image.Image) and thing.mode in ("LA", "RGBA"):
            return cls(np.asarray(thing), title, axes="YXA")
        return cls.of(thing, title)

    def with_axes(self, axes: str | None) -> "Source":
        return replace(self, axes=axes.upper()) if axes else self

    def with_image_name(self, image_name: str | None) -> "Source":
        """Select the image `image_name` of the same file; None selects the whole file."""
        return self if image_name == self.image_name else replace(self, image_name=image_name)

    @property
    def file_name(self) -> str:
        """The path or URL without secrets and without `image_name`, or the title of an array."""
        if not isinstance(self.location, str):
            return self.title
        return redact(self.location) if is_url(self.location) else self.location

    @property
    def files(self) -> tuple["Source", ...]:
        """Every file of the image, each without `image_name` and `companions`."""
        if self.image_name is None and not self.companions:
            return (self,)
        return (Source(self.location), *self.companions)

    def __str__(self) -> str:
        return self.file_name if self.image_name is None else f"{self.file_name} [{self.image_name}]"

    def __repr__(self) -> str:
        return f"Source({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        location = self.location if isinstance(self.location, str) else id(self.location)
        return location, self.axes, self.image_name

    @property
    def is_loaded(self) -> bool:
        return isinstance(self, _Loaded) or not isinstance(self.location, str)

    @property
    def path(self) -> Path | None:
        """The file on this machine; None for a URL or an array."""
        return Path(self.location) if isinstance(self.location, str) and not is_url(self.location) else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._explaining():
            # A URL is fetched at once, so that no request fails inside a decoder.
            file = self._open_local(self.path) if self.path else io.BytesIO(self._fetch())
        with file:
            yield file

    def head(self, count: int) -> bytes:
        """The first `count` bytes, without reading or fetching the rest."""
        with self._explaining():
            if not self.path:
                return self._fetch(count)
            with self._open_local(self.path) as file:
                return file.read(count)

    def read_range(self, offset: int, count: int) -> bytes:
        """Read up to `count` bytes from `offset`, which must be inside the file, with one request."""
        if not self.path and self.location.startswith("zip://"):
            return self.head(offset + count)[offset:]
        with self._explaining():
            if self.path:
                with self._open_local(self.path) as file:
                    file.seek(offset)
                    return file.read(count)
            system, inner = file_system(self.location)
            data = system.cat_file(inner, start=offset, end=offset + count)
        return data if len(data) <= count else data[offset : offset + count]  # the server ignored the range

    def info(self) -> dict[str, Any]:
        """What fsspec knows of the file: its `size` in bytes and, in a zip, its `compress_size`."""
        with self._explaining():
            if self.path:
                return {"size": self.path.stat().st_size}
            system, inner = file_system(str(self.location))
            return system.info(inner)

    def _open_local(self, path: Path) -> IO[bytes]:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
            raise InputError(f"{self}: is {kind}, not a file. Check the path.")
        return path.open("rb")

    def _fetch(self, count: int | None = None) -> bytes:
        system, inner = file_system(str(self.location))
        if system.protocol == "zip":
            return read_member(system, inner, count)
        if count is None:
            return system.cat_file(inner)
        if self.info()["size"] == 0:  # servers refuse any range of an empty file
            return b""
        return system.cat_file(inner, start=0, end=count)[:count]  # s3fs has another positional order

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, KeyError):
            raise InputError(f"{self}: no such file. Check the path.") from None
        except TooLargeError as error:
            raise InputError(f"{self}: {error}") from None
        except Exception as error:  # each file system has errors of its own
            if is_ours(error):
                raise
            raise InputError(
                f"{self}: cannot be opened ({redact(str(error))}). Check the path and your access to it."
            ) from None

    def loaded(self) -> "Source":
        """Read once, so that the bytes that are hashed are those that are decoded.

        One image of several is not loaded, because that would read the whole file once for each image.
        Nor is an image with `companions`, which its reader opens by their paths.
        """
        if self.is_loaded or self._is_zarr or self.image_name is not None or self.companions:
            return self
        with self.open() as file:
            return _Loaded(self.location, self.title, file.read(), axes=self.axes)

    def members(self) -> dict[str, "Source"]:
        """Every file below a folder, hidden ones too, by its path from there."""
        location = str(self.location)
        if self.path:
            paths = [
                path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()
            ]
        else:
            paths = find(location)
        inner, chain, outer = location.partition("::") if is_url(location) else (location, "", "")
        return {path: Source(f"{inner.rstrip('/')}/{path}{chain}{outer}") for path in sorted(paths)}

    def digest(self) -> str:
        """The SHA-256 of the bytes, undecoded; for Zarr, of all the files in its folder."""
        if axes := getattr(self.location, "dims", None):
            return hashlib.sha256(f"{axes}{self._content_digest()}".encode()).hexdigest()
        if self.image_name is None and not self.companions:
            return self._content_digest()
        digests = [file._get_shared_digest() for file in self.files]
        return hashlib.sha256(json.dumps([self.image_name, digests]).encode()).hexdigest()

    def _get_shared_digest(self) -> str:
        """Hash a file that several images share only once for each version of it."""
        with self._explaining():
            if self.path:
                status = self.path.stat()
                is_settled = time.time() - status.st_ctime > TIMESTAMP_RESOLUTION
                version: object = is_settled and (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            else:
                version = self.info().get("ETag")
        if not version or self._is_zarr:
            return self._content_digest()
        return _compute_cached_digest(self.location, version)

    @property
    def _is_zarr(self) -> bool:
        return is_zarr(self.location) and not (self.path and self.path.is_file())

    def _content_digest(self) -> str:
        if not isinstance(self.location, str):
            return array_digest(self.location)
        if self._is_zarr and (members := self.members()):
            listing = [(path, member.digest()) for path, member in members.items()]
            return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@lru_cache(maxsize=4096)
def _compute_cached_digest(location: str, _version: object) -> str:
    return Source(location).digest()


@dataclass(frozen=True, eq=False, repr=False)
class _Loaded(Source):
    data: bytes = b""

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self.data)


@dataclass(frozen=True, eq=False, repr=False)
class JoinedFiles(Source):
    """An image with a file for each channel, slice or time point. `location` is that of the first part.

    Attributes
    ----------
    parts : tuple of Source
        In the order time point, slice, channel, with the channel changing fastest.
    time_count, slice_count : int
        How many parts there are along T and Z.
    channel_names : tuple of str
        One for each part of a plane, or none.
    pattern : str
        The value of `--join` that grouped the parts. Empty if the dataset's layout did.
    missing_part : str
        Describes a part that was not found. Opening the image then raises an InputError.
    """

    parts: tuple[Source, ...] = ()
    time_count: int = 1
    slice_count: int = 1
    channel_names: tuple[str, ...] = ()
    pattern: str = ""
    missing_part: str = ""

    @classmethod
    def from_channels(cls, parts: Sequence[Source]) -> Source:
        """Join a file for each channel. A single file is returned as it is."""
        return cls(parts[0].location, parts=tuple(parts)) if len(parts) > 1 else parts[0]

    def __str__(self) -> str:
        other_count = len(self.parts) - 1
        return (
            f"{self.parts[0]} (+{other_count} file{'s' * (other_count > 1)})"
            if other_count
            else str(self.parts[0])
        )

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.parts, self.axes

    @property
    def files(self) -> tuple[Source, ...]:
        return tuple(file for part in self.parts for file in part.files)

    def loaded(self) -> Source:
        return replace(self, parts=tuple(part.loaded() for part in self.parts))

    def digest(self) -> str:
        text = "".join(part.digest() for part in self.parts)
        if self.pattern:
            text += json.dumps(
                [self.time_count, self.slice_count, self.channel_names, bool(self.missing_part)]
            )
        return hashlib.sha256(text.encode()).hexdigest()
