"""images/ and masks/, with split folders above or below them, or both in one folder."""

import re
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, role
from pottics_dask.data.layouts.candidates import commands, looks_like_mask
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.image_matching import get_file_path
from pottics_dask.data.layouts.matching import Matcher
from pottics_dask.data.layouts.pairing import (
    IMAGE_FOLDERS,
    MASK_FOLDERS,
    assemble,
    pair,
    pair_files,
    split_of,
)
from pottics_dask.data.layouts.voc_boxes import with_boxes
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.tree import Tree, basename, fold, stem

SIDE_MASK = re.compile(r"(.+)[-_. ](mask|gt)")


def read(tree: Tree) -> Dataset | None:
    images = tree.folder(*IMAGE_FOLDERS)
    masks = images and _mask_folder(tree, images, tree)
    dataset = assemble("folders", *pair(images, masks)) if images and masks else _read_splits(tree)
    return None if dataset is None else _complete(dataset, tree)


def read_flat(tree: Tree) -> Dataset | None:
    """One folder in which x_mask.png lies beside x.jpg."""
    keys = {path: get_name_keys(tree, path) for path in tree.images}
    masks = {path: match for path in tree.images for key in keys[path] if (match := SIDE_MASK.fullmatch(key))}
    images = tree.select(path for path in tree.images if path not in masks)
    if {match[1] for match in masks.values()}.isdisjoint(key for path in images.files for key in keys[path]):
        return None
    return _complete(assemble("folders", *pair(images, tree.select(masks))), tree)


def get_name_keys(tree: Tree, path: str) -> list[str]:
    """Return the folded stem of `path`, then that of its file if it is one of several images there."""
    source = (tree.sources or {}).get(path)
    return [fold(stem(name)) for name in ([path, get_file_path(path, source)] if source else [path])]


def _complete(dataset: Dataset, tree: Tree) -> Dataset:
    return with_table(with_lists(with_boxes(dataset, tree), split_lists(tree)), tree)


def _mask_folder(parent: Tree, images: Tree, root: Tree) -> Tree | None:
    """The folder that is named as one of masks. If another could be meant as well, the user must choose."""
    masks = next((own for name in MASK_FOLDERS if (own := parent.folder(name)) and own.images), None)
    if masks is None:
        return None
    others = [f for name in parent.folders if (f := parent.folder(name)) and f not in (images, masks)]
    matcher = Matcher(images.images if others else ())
    for other in others:
        paired = [path for path in other.images if matcher.match(path).images]
        is_full = 2 * len(paired) >= min(len(masks.images), len(images.images))
        is_set = other.folder(*IMAGE_FOLDERS) is not None
        if paired and is_full and not is_set and looks_like_mask(other.source(paired[0])):
            raise InputError(
                f"{parent}: both {basename(masks.location)}/ and {basename(other.location)}/ hold masks of "
                f"the images. Say which are the labels, or give --masks both if each is a class:\n"
                f"{commands(root)}"
            )
    return masks


def _read_splits(tree: Tree) -> Dataset | None:
    if not any(role(name) in SPLIT_NAMES for name in tree.folders):
        return None
    photos: dict[str, Source] = {}
    labels: dict[str, Source] = {}
    for name in tree.folders:
        part = tree.folder(name)
        if part and (images := part.folder(*IMAGE_FOLDERS)):
            photos |= {f"{name}/{path}": images.source(path) for path in images.images}
            if masks := _mask_folder(part, images, tree):
                labels |= {f"{name}/{path}": masks.source(path) for path in masks.images}
    if not labels or not any(map(split_of, photos)):
        return None
    samples, problems = pair_files(photos, labels, "the images beside its folder")
    # A name needs its split's folder only where two would clash.
    short = {sample.name: sample.name.partition("/")[2] for sample in samples}
    names = short if len({fold(stem(name)) for name in short.values()}) == len(short) else {}
    return assemble(
        "folders",
        [replace(s, name=names.get(s.name, s.name), split=_top(s.name)) for s in samples],
        [replace(p, name=names.get(p.name or "", p.name), split=_top(p.name or "")) for p in problems],
    )


def _top(path: str) -> str:
    return fold(path.partition("/")[0])
