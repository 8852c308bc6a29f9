"""A folder of masks as plain Zarr, for whatever reads arrays."""

import functools
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from pottics_dask.data.inputs import place_of
from pottics_dask.data.names import unique_names
from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.images.rasters import read_raster
from pottics_dask.images.windows import cells, whole
from pottics_dask.io import files
from pottics_dask.io.listing import below, children, concurrently
from pottics_dask.io.source import Source, is_url, redact
from pottics_dask.io.tree import Tree
from pottics_dask.pipeline.prediction.forms import MASK_SUFFIXES, PER_CLASS
from pottics_dask.pipeline.prediction.ledger import Ledger

_MARK = {"pottics": "labels"}
_PART = re.compile(r"([^/]+/)?(zarr\.json|c(/\d+)+)")
_BLOCK = 2**22  # values handed to zarr at a time
_CHUNK = 2048, 2048  # of a mask that is read by window
_EXTRAS = "overlays", "confidence", "probabilities", "instances"


@dataclass(frozen=True)
class Exported:
    count: int
    stacked: bool  # whether the masks made one stack, rather than an array each
    left_out: list[str]  # the names of the stale masks


def export(folder: str, out: str, *, stale: bool = False) -> Exported:
    """Write the masks below `folder` to `out`, by default without those that the last run found `stale`."""
    tree = Tree.scan(folder)
    masks = _masks(tree)
    known = set() if stale else _stale(tree)
    left_out = [name for name, mask in masks.items() if place_of(mask) in known]
    for name in left_out:
        del masks[name]
    if not masks:
        raise InputError(f"{tree}: every mask is stale. Segment the images again, or pass --stale.")
    names, sources, remote = list(masks), list(masks.values()), is_url(folder) or is_url(out)
    forms = concurrently(_form, sources, remote=remote)
    (shape, dtype), stacked = forms[0], len(set(forms)) == 1 and all(map(_is_png, sources))
    # No array may take the name of the group's own metadata.
    arrays = unique_names([f"{name.replace('/', '__')}.png" for name in ["zarr.json", *names]])[1:]

    def read(index: int) -> np.ndarray:
        labels = _labels(sources[index])
        if (labels.shape, labels.dtype) != forms[index]:
            raise InputError(f"{sources[index]}: changed during the export. Run again.")
        return labels

    pictures = [index for index, source in enumerate(sources) if _is_png(source)]
    if children(out):  # a damaged mask must not cost the last export
        concurrently(lambda index: read(index).size, pictures, remote=remote)
    _clear(out)

    # zarr encodes into memory. The root's metadata leaves it last, so an unfinished export does not open.
    memory: dict[str, Any] = {}
    attributes: dict[str, Any] = _MARK | {"names": names} | ({} if stacked else {"arrays": arrays})
    create = functools.partial(zarr.create_array, memory, compressors=ZstdCodec(level=1, checksum=True))
    if stacked:
        stack = create(shape=(len(names), *shape), dtype=dtype, chunks=(1, *shape), attributes=attributes)
    else:
        zarr.create_group(memory, attributes=attributes)

    def publish(key: str) -> None:
        files.write(f"{out}/{key}", memory.pop(key).to_bytes())

    def flush() -> None:
        concurrently(publish, sorted(memory.keys() - {"zarr.json"}), remote=remote)

    for index in sorted(set(range(len(names))) - set(pictures)):
        image, (size, kind) = open_image(sources[index]), forms[index]
        array = create(name=arrays[index], shape=size, dtype=kind, chunks=(*[1] * len(image.stack), *_CHUNK))
        for plane, place in enumerate(np.ndindex(*image.stack.values())):
            for window in cells(whole(image.shape), _CHUNK):
                array[(*place, *window)] = image.read(window, plane=plane)[..., 0]
                flush()
    step = max(1, _BLOCK // max((math.prod(forms[index][0]) for index in pictures), default=1))
    for start in range(0, len(pictures), step):
        block = concurrently(read, pictures[start : start + step], remote=remote)
        if stacked:
            stack[start : start + step] = np.stack(block)
        else:
            for index, labels in zip(pictures[start:], block, strict=False):
                create(name=arrays[index], data=labels, chunks=labels.shape)
        flush()
    publish("zarr.json")
    return Exported(len(names), stacked, left_out)


def _stale(tree: Tree) -> set[str]:
    """By every ledger that can speak of these files: a run may have written to a folder above or below."""
    if "::" in tree.location:  # an archive
        return set()
    folders = {str(parent) for path in tree.images for parent in PurePosixPath(path).parents}
    places = [tree.location if folder == "." else f"{tree.location}/{folder}" for folder in folders]
    places += [] if is_url(tree.location) else [folder.as_posix() for folder in Path(tree.location).parents]
    ledgers = concurrently(Ledger, places, remote=is_url(tree.location))
    return {path for ledger in ledgers for path, output in ledger.outputs.items() if output.stale}


def _masks(tree: Tree) -> dict[str, Source]:
    """By name, without the pictures that `predict` writes beside them."""
    if tree.unreadable:
        raise InputError(next(iter(tree.unreadable.values())))
    paths = [path for path in tree.images if path.lower().endswith(tuple(MASK_SUFFIXES.values()))]
    # Where a mask was written in two formats, the second keeps its suffix.
    names: dict[str, str] = {}
    for path in paths:
        name = path.removesuffix(".gz").rpartition(".")[0]
        names[path if name in names else name] = path
    classes = {name.split("/")[1] for name in names if name.startswith(f"{PER_CLASS}/")}
    folders = [*_EXTRAS, *(f"{PER_CLASS}/{name}" for name in classes)]
    extras = {
        f"{folder}/{name}" for folder in folders for name in names if not name.startswith(f"{PER_CLASS}/")
    }
    if not names:
        raise InputError(f"{tree}: holds no masks. Give the folder that `pottics predict` wrote.")
    return {name: tree.source(path) for name, path in names.items() if name not in extras}


def _is_png(source: Source) -> bool:
    return str(source).partition("::")[0].lower().endswith(".png")


def _labels(source: Source) -> np.ndarray:
    """The stored values: palette indices, greys, or RGB for classes that have only colours."""
    bands = read_raster(source).bands
    return bands[..., 0] if bands.shape[2] == 1 else bands


def _form(source: Source) -> tuple[tuple[int, ...], np.dtype]:
    image = open_image(source)
    colours = (3,) * (_is_png(source) and image.channels == 3)
    return (*image.stack.values(), *image.shape, *colours), image.dtype


def _clear(out: str) -> None:
    """Leaves metadata that Zarr refuses, since the chunks of an unfinished export would read as zeros."""
    files.require_writable(out, folder=True)
    old = list(below(out))
    if not all(map(files.is_draft, old)) and not _is_export(out, old):
        raise InputError(
            f"{redact(out)}: holds other files than an export, and would be overwritten. Name another."
        )
    files.write(f"{out}/zarr.json", json.dumps({"node_type": "unfinished", "attributes": _MARK}).encode())
    concurrently(files.remove, [f"{out}/{path}" for path in old if path != "zarr.json"], remote=is_url(out))
    for folder in [] if is_url(out) else filter(Path.is_dir, sorted(Path(out).rglob("*"), reverse=True)):
        folder.rmdir()


def _is_export(out: str, paths: list[str]) -> bool:
    ours = "zarr.json" in paths and all(_PART.fullmatch(path) or files.is_draft(path) for path in paths)
    return ours and b'"pottics": "labels"' in files.read(f"{out}/zarr.json")
