"""Finding each image's file of arrays, and loading it without running any code from it."""

import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError, is_ours
from pottics_dask.io.credentials import attach
from pottics_dask.io.source import Source, redact
from pottics_dask.io.text import read_json
from pottics_dask.io.tree import Tree, basename, fold, join, stem

DENSE_CRF = ("unary", "c_unary")
_FILE = re.compile(r"(.+?)(/top100_masks\.mat|\.(zarr|np[yz]|mat|unary|c_unary))$", re.IGNORECASE)


def find_outside(location: str | os.PathLike[str], names: Iterable[str]) -> dict[str, Source]:
    """The file of each sample name that has one below a folder or URL."""
    tree = Tree.scan(str(Source.of(location).location))
    files = defaultdict(set)
    for match in filter(None, map(_FILE.match, tree.files)):
        files[fold(stem(match[1]))].add(match[0])
    found = {}
    for name in names:
        paths = sorted(files.get(fold(stem(name)), ()))
        if len(paths) > 1:
            raise InputError(f"{tree}: has several files for the image {name!r} ({listed(paths)}). Keep one.")
        if paths:
            found[name] = tree.source(paths[0])
    return found


def file_type(source: Source) -> str:
    return fold(basename(str(source))).rpartition(".")[2] if isinstance(source.location, str) else ""


def load(
    source: Source, titles: Sequence[str], extras: Sequence[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The array with one of the `titles`, or else the only one; and those of the `extras` that it has."""
    try:
        arrays = _arrays(source)
        others = [title for title in arrays if title not in extras]
        main = [title for title in titles if title in arrays][:1] or others
        if len(main) != 1:
            raise InputError(f"{source}: holds {listed(list(arrays)) or 'no array'}, but no {titles[0]!r}.")
        array = np.asarray(arrays[main[0]]())
        beside = {title: np.ravel(arrays[title]()) for title in extras if title in arrays}
    except Exception as error:  # each decoder has errors of its own
        if is_ours(error):
            raise
        raise InputError(
            f"{source}: truncated, damaged or not plain arrays ({redact(str(error))}). Save it again."
        ) from None
    if array.dtype.kind not in "buif":
        raise InputError(f"{source}: holds {array.dtype}, not real numbers. Save it as a plain array.")
    return array, beside


def _arrays(source: Source) -> dict[str, Callable[[], Any]]:
    """A loader for each array, by its title."""
    kind = file_type(source)
    if not kind:
        return {"": lambda: source.location}
    if kind == "zarr":
        return _zarr(source)
    with source.open() as file:
        data = file.read()
    if kind in DENSE_CRF:
        return {"": lambda: _dense_crf(data, kind == "c_unary")}
    if kind == "mat":
        content = _matlab(source, data)
    elif data.startswith((b"\x93NUMPY", b"PK")):
        content = np.load(io.BytesIO(data), allow_pickle=False)
    else:
        raise InputError(f"{source}: is no NumPy file. Save it with numpy.save or numpy.savez.")
    if isinstance(content, np.ndarray):
        return {"": lambda: content}
    return {title: partial(content.__getitem__, title) for title in content if not title.startswith("__")}


def _zarr(source: Source) -> dict[str, Callable[[], Any]]:
    """An array, or the arrays of a group."""
    arrays: dict[str, Callable[[], Any]] = {}
    for path, member in source.members().items():
        title, _, name = path.rpartition("/")
        if name in (".zarray", "zarr.json") and "/" not in title:
            metadata = read_json(member)
            if re.search(r'"(id|name)": "[^"]*pickle"', json.dumps(metadata)):
                raise InputError(f"{source}: is pickled, and could run code. Save it as a plain array.")
            if "shape" in metadata:
                arrays[title] = partial(_read_zarr, join(str(source.location), title))
    return arrays


def _read_zarr(location: str) -> np.ndarray:
    import zarr

    url, options = attach(location)
    return np.asarray(zarr.open_array(url, mode="r", storage_options=options or None))


def _matlab(source: Source, data: bytes) -> dict[str, Any]:
    from scipy.io import loadmat

    if data.startswith(b"MATLAB 7.3"):
        raise InputError(
            f"{source}: is a MATLAB 7.3 file, which is HDF5. Save it again with save(..., '-v7')."
        )
    return loadmat(io.BytesIO(data))


def _dense_crf(data: bytes, compressed: bool) -> np.ndarray:
    """Big-endian: the sizes, then the scores, or else a step, a codebook and each pixel's row in it."""
    width, height, classes = np.frombuffer(data, ">u4", 3).tolist()
    if not compressed:
        return np.frombuffer(data, ">f4", offset=12).reshape(height, width, classes)
    count, step = int(np.frombuffer(data, ">u4", 1, 12)[0]), np.frombuffer(data, ">f4", 1, 16)
    codebook = np.frombuffer(data, ">i4", count * classes, 20).reshape(count, classes)
    rows = np.frombuffer(data, ">u4", offset=20 + codebook.nbytes).reshape(height, width)
    return (codebook * step).astype(np.float32)[rows]
