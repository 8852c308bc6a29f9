"""A model on disk: one `.npz` of arrays and JSON with a format version. Opening it runs no code."""

import io
import json
from typing import Any

import numpy as np

from pottics_dask.errors import InputError, is_ours
from pottics_dask.io import files
from pottics_dask.io.source import redact

FORMAT = 3


def write_model(location: str, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    header = json.dumps(
        {"kind": "pottics model", "format": FORMAT, "entries": _shapes(arrays), **description}
    ).encode()
    buffer = io.BytesIO()
    np.savez(buffer, header=np.frombuffer(header, np.uint8), **arrays)  # type: ignore[arg-type]
    files.write(location, buffer.getvalue(), durable=True)


def read_model(location: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    name = redact(location)
    try:
        data = files.read(location)
    except OSError as error:
        cause = "not found" if isinstance(error, FileNotFoundError) else error.strerror or error
        raise InputError(f"{name}: cannot read the model ({cause})") from None
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = dict(archive)
        description = json.loads(arrays.pop("header").tobytes())
        version = description["format"]
    except Exception as error:  # a damaged header makes zipfile raise nearly anything
        if is_ours(error):
            raise
        raise InputError(f"{name}: not a model written by `pottics train`, or a damaged one") from None
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{name}: the model has format {version}, newer than {FORMAT}. Upgrade pottics_dask."
        )
    # The zip's directory has no checksum of its own. Format 1 listed the entries without their shapes.
    if description.get("entries") != (sorted(arrays) if version == 1 else _shapes(arrays)):
        raise InputError(f"{name}: the model is damaged. Copy it or train it again.")
    return description, arrays


def _shapes(arrays: dict[str, np.ndarray]) -> dict[str, list[int]]:
    return {name: list(arrays[name].shape) for name in sorted(arrays)}
