"""The store: one immutable, zipped Zarr group for each stage's result."""

import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pottics_dask.io import files
from pottics_dask.io.listing import status
from pottics_dask.store import layout, usage, zarr_format
from pottics_dask.store.keys import Key
from pottics_dask.store.schema import from_arrays, to_arrays

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """A folder or URL of records. With no `location` nothing is kept, so every result is computed."""

    location: str | None

    def path(self, key: Key) -> str:
        return f"{self.location}/{layout.record(key.stage, key.digest)}"

    def holds(self, key: Key) -> bool:
        return bool(self.location and status(self.path(key)))

    def cached(self, stage: str, inputs: Any, kind: type[T], compute: Callable[[], T]) -> T:
        """`remember`, under the key of a stage and the tuple of all its `inputs`."""
        return self.remember(Key.of(stage, *inputs), kind, compute) if self.location else compute()

    def load(self, key: Key, kind: type[T]) -> T | None:
        """Return the record under `key`, or None if it is missing or damaged."""
        try:
            arrays = _unpack(files.read(self.path(key)), key) if self.location else None
        except FileNotFoundError:
            return None
        return None if arrays is None else from_arrays(kind, arrays)

    def remember(self, key: Key, kind: type[T], compute: Callable[[], T]) -> T:
        """The record under `key`. If it is missing or damaged, it is computed and published first."""
        if self.location is None:
            return compute()
        usage.touch(key)
        with usage.timed("store"):
            try:
                data = files.read(self.path(key))
            except FileNotFoundError:
                data = None
            if data is not None and (arrays := _unpack(data, key)) is not None:
                usage.current().reused[key.stage] += 1
                return from_arrays(kind, arrays)
            with usage.timed(key.stage):
                value = compute()
            try:
                files.write(self.path(key), _pack(to_arrays(value), key), replace=data is not None)
            except FileExistsError:
                return self.remember(key, kind, lambda: value)
            usage.current().computed[key.stage] += 1
            return value


def _pack(arrays: dict[str, np.ndarray], key: Key) -> bytes:
    entries = {}
    for name, array in arrays.items():
        entries[f"{name}/zarr.json"] = zarr_format.array_metadata(array.shape, array.dtype)
        if array.size:
            entries[f"{name}/{zarr_format.chunk_name(array)}"] = zarr_format.encode(array)
    listed = sorted([*entries, "zarr.json"])
    entries["zarr.json"] = zarr_format.group_metadata({"key": key.digest, "entries": listed})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in listed:
            archive.writestr(zipfile.ZipInfo(name), entries[name])
    return buffer.getvalue()


def _unpack(data: bytes, key: Key) -> dict[str, np.ndarray] | None:
    """None if the record is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        attributes = json.loads(entries["zarr.json"])["attributes"]
    except Exception:  # a damaged header makes zipfile raise nearly anything
        return None
    # In Zarr a missing chunk is zeros, and the zip's directory has no checksum of its own.
    if attributes != {"key": key.digest, "entries": sorted(entries)}:
        return None
    names = [name.removesuffix("/zarr.json") for name in entries if name.endswith("/zarr.json")]
    return {name: zarr_format.decode(entries, name) for name in names}
