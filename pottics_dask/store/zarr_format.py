"""The part of Zarr 3 that records use: arrays of one chunk, little-endian, in Zstandard with a checksum.

The zarr package opens all of it. It is not used here because it takes 0.3 s to import and 1.5 ms an array.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_ZSTD = {"level": 1, "checksum": True}


def group_metadata(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def array_metadata(shape: tuple[int, ...], dtype: np.dtype, chunk: tuple[int, ...] = ()) -> bytes:
    if dtype.kind not in "buif":
        raise TypeError(f"only numbers and booleans are stored, not {dtype}")
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [max(1, n) for n in chunk or shape]},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": dtype.type(0).item(),
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "zstd", "configuration": _ZSTD},
        ],
        "attributes": {},
    }
    return json.dumps(metadata).encode()


def chunk_name(array: np.ndarray) -> str:
    return "c" + "/0" * array.ndim


def encode(chunk: np.ndarray) -> bytes:
    return _codec().encode(chunk.astype(chunk.dtype.newbyteorder("<"), copy=False).tobytes())


def decode(entries: Mapping[str, bytes], name: str) -> np.ndarray:
    """The array of one chunk that goes by `name` among a group's files."""
    metadata = json.loads(entries[f"{name}/zarr.json"])
    array = np.zeros(metadata["shape"], np.dtype(metadata["data_type"]).newbyteorder("<"))
    if chunk := entries.get(f"{name}/{chunk_name(array)}"):
        decode_into(chunk, array)
    return array.astype(metadata["data_type"], copy=False)


def decode_into(chunk: bytes, array: np.ndarray) -> None:
    _codec().decode(chunk, array.reshape(-1).view(np.uint8))


def decompress(chunk: bytes) -> bytes:
    """Return the bytes of an encoded chunk of unknown size."""
    return _codec().decode(chunk)


def _codec() -> Any:
    from numcodecs import Zstd

    return Zstd(**_ZSTD)
