"""A large result while it is being made: files in the store, one for each task's block."""

import contextlib
import functools
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images import Window
from pottics_dask.images.windows import cells, shape_of, whole, within
from pottics_dask.io import files
from pottics_dask.io.listing import below, concurrently
from pottics_dask.io.removal import remove_directory
from pottics_dask.io.source import is_url
from pottics_dask.store import zarr_format

Block = tuple[int, Window]
"""A plane and a window of it."""


class MissingBlockError(InputError):
    """A finished block was removed from a draft, or is damaged."""


@dataclass(frozen=True)
class _BlockFiles:
    """Each file appears whole and is never replaced, so the files are the record of finished blocks."""

    location: str
    stack: tuple[int, ...]
    plane_shape: tuple[int, int]
    block: tuple[int, int]

    def list_blocks(self) -> list[Block]:
        """List all blocks, finished or not."""
        windows = cells(whole(self.plane_shape), self.block)
        return [(plane, window) for plane in range(int(np.prod(self.stack))) for window in windows]

    def begin(self) -> list[Block]:
        """The blocks that are not finished yet."""
        finished = below(self.location)
        return [block for block in self.list_blocks() if self._name(*block) not in finished]

    def remove(self) -> None:
        _chunk.cache_clear()
        remove_directory(self.location)

    def _write_file(self, name: str, data: bytes) -> None:
        """A concurrent run may have written the file, or be removing the draft. Publishing repairs a loss."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            files.write(f"{self.location}/{name}", data, replace=False)

    @contextlib.contextmanager
    def _read_file(self, name: str) -> Iterator[bytes]:
        """Provide a file's content. If it is missing or cannot be decoded, raise MissingBlockError."""
        path = f"{self.location}/{name}"
        try:
            yield files.read(path)
        except (FileNotFoundError, EOFError, RuntimeError, ValueError) as error:
            if not isinstance(error, FileNotFoundError):
                files.remove(path)
            raise MissingBlockError(
                f"{path}: this finished block is missing or damaged. Run again."
            ) from None

    def _name(self, plane: int, window: Window) -> str:
        cell = (part.start // n for part, n in zip(window, self.block, strict=True))
        return "/".join(map(str, ["c", *np.unravel_index(plane, self.stack), *cell]))


@dataclass(frozen=True)
class Draft(_BlockFiles):
    """A Zarr array of (*stack, H, W, *depth), which reads by slices.

    A missing chunk is an error, where the zarr package would read zeros.
    """

    depth: tuple[int, ...]  # (channels,), or ()
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.stack, *self.plane_shape, *self.depth

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def begin(self) -> list[Block]:
        chunk = (*[1] * len(self.stack), *self.block, *self.depth)
        self._write_file("zarr.json", zarr_format.array_metadata(self.shape, self.dtype, chunk))
        return super().begin()

    def new_chunk(self) -> np.ndarray:
        return np.zeros((*self.block, *self.depth), self.dtype)

    def write(self, plane: int, window: Window, chunk: np.ndarray) -> None:
        self._write_file(self._name(plane, window), zarr_format.encode(chunk))

    def read(self, plane: int, window: Window) -> np.ndarray:
        """Read any window of a plane, as (h, w, *depth)."""
        values = np.empty((*shape_of(window), *self.depth), self.dtype)
        for part in cells(window, self.block):
            rows, columns = (slice(p.start // n * n, p.stop) for p, n in zip(part, self.block, strict=True))
            values[within(part, window)] = _chunk(self, self._name(plane, part))[
                within(part, (rows, columns))
            ]
        return values

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        """Within one plane."""
        at = len(self.stack)
        plane = int(np.ravel_multi_index([part.start for part in index[:at]], self.stack)) if at else 0
        return self.read(plane, (index[at], index[at + 1]))[(*[None] * at, ..., *index[at + 2 :])]

    def _name(self, plane: int, window: Window) -> str:
        return super()._name(plane, window) + "/0" * len(self.depth)


@dataclass(frozen=True)
class StatisticsDraft(_BlockFiles):
    """A small array of any shape for each block, from which the image's quality is assessed."""

    def write(self, plane: int, window: Window, statistics: np.ndarray) -> None:
        """Store the `statistics` of one block."""
        np.save(buffer := io.BytesIO(), statistics)
        self._write_file(
            self._name(plane, window), zarr_format.encode(np.frombuffer(buffer.getvalue(), np.uint8))
        )

    def read_all(self) -> list[np.ndarray]:
        """Read the arrays of all blocks, in the order of `list_blocks`."""

        def read_block(block: Block) -> np.ndarray:
            with self._read_file(self._name(*block)) as data:
                return np.load(io.BytesIO(zarr_format.decompress(data)))

        return concurrently(read_block, self.list_blocks(), remote=is_url(self.location))


@functools.lru_cache(maxsize=2)
def _chunk(draft: Draft, name: str) -> np.ndarray:
    chunk = draft.new_chunk()
    with draft._read_file(name) as data:
        zarr_format.decode_into(data, chunk)
    return chunk
