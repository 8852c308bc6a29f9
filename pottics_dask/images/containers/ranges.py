"""Parts of a file on a disk or in a bucket, without reading the rest."""

import io
import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.containers.damage import damaged
from pottics_dask.io import files
from pottics_dask.io.source import Source, is_url

_BLOCK = 2**14  # read at a time from headers
_CACHED_BLOCK_COUNT = 256
_SMALL = 2**18  # a file up to this size is fetched whole
_REQUEST = 2**23  # neighbouring ranges are joined up to this size


class ByteRanges:
    """Holds no file open. `whole` says that all of it will be needed, so that one request is best."""

    def __init__(self, source: Source, whole: bool = False) -> None:
        self.source = source
        self._blocks: deque[tuple[int, bytes]] = deque(maxlen=_CACHED_BLOCK_COUNT)
        self._url = str(source.location) if is_url(str(source.location)) and not source.is_loaded else None
        if self._url and not whole and "::" not in self._url:  # an archive's member cannot be entered midway
            self.size = source.info().get("size") or 0
            if self.size > _SMALL:
                [self.head] = self._fetch([(0, _BLOCK)])
                if len(self.head) == _BLOCK:  # some web servers ignore ranges
                    return
        self._local = source.loaded() if self._url else source
        self._url = None
        with self._local.open() as file:
            self.head, self.size = file.read(_BLOCK), file.seek(0, io.SEEK_END)

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes at each offset and length. Those that pass the end of the file come back short."""
        ranges = [(min(at, self.size), max(0, min(length, self.size - at))) for at, length in ranges]
        if self._url:
            return self._joined(ranges)
        if self.size <= len(self.head):
            return [self.head[at : at + length] for at, length in ranges]
        with self._local.open() as file:
            return [(file.seek(at), file.read(length))[1] for at, length in ranges]

    def read_cached(self, offset: int, length: int) -> bytes:
        """Read one range. Short ones come from cached blocks, since libraries parse headers in tiny reads."""
        if length > _BLOCK:
            return self.read([(offset, length)])[0]
        end = min(offset + length, self.size)
        if end <= len(self.head):
            return self.head[offset:end]
        for start, block in self._blocks.copy():
            if start <= offset and end <= start + len(block):
                return block[offset - start : end - start]
        [block] = self.read([(offset, _BLOCK)])
        self._blocks.appendleft((offset, block))
        return block[:length]

    def file(self) -> IO[bytes]:
        """For a library that parses the header."""
        if self.size <= len(self.head):
            return io.BytesIO(self.head)
        return io.BufferedReader(RangeFile(self), _BLOCK)

    def whole(self) -> bytes:
        return self.read([(0, self.size)])[0]

    def _joined(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        """Tiles that follow each other in the file, a few bytes apart at most, share a request."""
        requests: list[tuple[int, int]] = []
        which = {}
        for at, length in sorted(part for part in ranges if part[1]):
            start, size = requests[-1] if requests else (0, _REQUEST)
            if at <= start + size + 16 and size < _REQUEST:
                requests[-1] = start, max(size, at + length - start)
            else:
                requests.append((at, length))
            which[at, length] = len(requests) - 1
        replies = [self.head] if requests == [(0, _BLOCK)] else self._fetch(requests)
        return [
            replies[which[at, length]][at - requests[which[at, length]][0] :][:length] if length else b""
            for at, length in ranges
        ]

    def _fetch(self, requests: list[tuple[int, int]]) -> list[bytes]:
        starts, ends = [at for at, _ in requests], [at + length for at, length in requests]
        try:
            with files.remote(str(self._url)) as (system, path):
                replies = system.cat_ranges([path] * len(requests), starts, ends)
                for reply in replies:
                    if isinstance(reply, Exception):
                        raise reply
        except OSError as error:
            raise InputError(f"{self.source}: cannot be read ({error}). Check your access to it.") from None
        return replies


class RangeFile(io.RawIOBase):
    """An unbuffered, seekable file over `ranges`."""

    def __init__(self, ranges: ByteRanges) -> None:
        self.ranges, self._position = ranges, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.ranges.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.ranges.read_cached(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@dataclass(frozen=True)
class RawArray:
    """An uncompressed array that starts at `offset`."""

    ranges: ByteRanges
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False

    def __post_init__(self) -> None:
        if (missing := self.offset + math.prod(self.shape) * self.dtype.itemsize - self.ranges.size) > 0:
            raise damaged(self.ranges.source, f"its last {missing:,} bytes are missing")

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        if self.fortran:
            return RawArray(self.ranges, self.offset, self.shape[::-1], self.dtype)[index[::-1]].T
        sizes = [part.stop - part.start for part in index]
        strides = [math.prod(self.shape[at + 1 :]) * self.dtype.itemsize for at in range(len(sizes))]
        # Runs are read along the first axis past which little is read in vain.
        axis = next(
            at
            for at, stride in enumerate(strides)
            if stride <= max(1.5 * math.prod(sizes[at + 1 :]) * self.dtype.itemsize, 512)
        )
        first, length = self.offset + index[axis].start * strides[axis], sizes[axis] * strides[axis]
        steps = (range(p.start * s, p.stop * s, s) for p, s in zip(index[:axis], strides, strict=False))
        runs = self.ranges.read([(first + sum(parts), length) for parts in itertools.product(*steps)])
        if any(len(run) < length for run in runs):
            raise damaged(self.ranges.source, "it was cut short while being read")
        block = np.frombuffer(b"".join(runs), self.dtype).reshape(*sizes[: axis + 1], *self.shape[axis + 1 :])
        return block[(slice(None),) * (axis + 1) + index[axis + 1 :]]
