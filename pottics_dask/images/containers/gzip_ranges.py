"""Random access to the content of a gzip file, without holding that content in memory."""

import threading
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.ranges import ByteRanges

GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_SIZE = 2**20  # decompressed bytes between two checkpoints, each of which takes about 50 kB
_INPUT_SIZE = 2**14  # compressed bytes per call of the decompressor, which keeps the unused part
_FETCH_SIZE = 2**18
GZIP_WINDOW_BITS = 31


class GzipRanges(ByteRanges):
    """The decompressed bytes of `ranges`. A read resumes from a copy of the decompressor's earlier state."""

    def __init__(self, ranges: ByteRanges) -> None:
        self.source, self._ranges, self._lock = ranges.source, ranges, threading.Lock()
        self.size = 2**62  # unknown, so a read past the end returns fewer bytes
        self._checkpoints: list[tuple[Any, int]] = [(zlib.decompressobj(GZIP_WINDOW_BITS), 0)]
        with decoding(self.source):
            self.head = zlib.decompressobj(GZIP_WINDOW_BITS).decompress(ranges.head, _INPUT_SIZE)

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Return the decompressed bytes at each offset and length."""
        fetch = lru_cache(1)(lambda index: self._ranges.read([(index * _FETCH_SIZE, _FETCH_SIZE)])[0])
        read_block = lru_cache(2)(lambda block_index: self._read_block(block_index, fetch))

        def read_range(offset: int, length: int) -> bytes:
            starts = range(offset - offset % _BLOCK_SIZE, offset + length, _BLOCK_SIZE)
            return b"".join(
                read_block(start // _BLOCK_SIZE)[max(offset - start, 0) : offset + length - start]
                for start in starts
            )

        with self._lock, decoding(self.source):
            return [read_range(offset, length) for offset, length in ranges]

    def _read_block(self, block_index: int, fetch: Any) -> bytes:
        for index in range(min(block_index, len(self._checkpoints) - 1), block_index + 1):
            if len(block := self._decompress_block(index, fetch)) < _BLOCK_SIZE and index < block_index:
                return b""
        return block

    def _decompress_block(self, block_index: int, fetch: Any) -> bytes:
        state, offset = self._checkpoints[block_index]
        decompressor, block = state.copy(), bytearray()
        while len(block) < _BLOCK_SIZE:
            data = fetch(offset // _FETCH_SIZE)[offset % _FETCH_SIZE :][:_INPUT_SIZE]
            if decompressor.eof:
                if not data.startswith(GZIP_MAGIC[:1]):
                    break
                decompressor = zlib.decompressobj(GZIP_WINDOW_BITS)  # bgzip writes several members
            if not data:
                raise damaged(self.source, "its compressed data ends early")
            block += decompressor.decompress(data, _BLOCK_SIZE - len(block))
            offset += len(data) - len(decompressor.unused_data or decompressor.unconsumed_tail)
        if block_index + 1 == len(self._checkpoints):
            self._checkpoints.append((decompressor, offset))
        return bytes(block)


def open_decompressed(ranges: ByteRanges) -> ByteRanges:
    """Return the content of `ranges` if it is a gzip file, and otherwise `ranges` itself."""
    return GzipRanges(ranges) if ranges.head.startswith(GZIP_MAGIC) else ranges
