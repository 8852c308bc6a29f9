"""The directories of Cellpose and ilastik, which write masks and other results beside each image."""

import re
from typing import NamedTuple

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.annotated import is_wrapped
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import assemble, split_of
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.io.tree import Tree, fold, stem


class _Convention(NamedTuple):
    """Patterns for file stems. Their first group is the stem of the image."""

    layout: str
    masks: tuple[str, ...]  # in order of precedence
    by_products: str  # files that are neither images nor labels


_CONVENTIONS = (
    _Convention(
        "Cellpose",
        (r"(.+)(?<!_cp)_masks", r"(.+)_cp_masks"),
        r"(.+?)_(flows(_\d+)?|cp_masks|cp_output|cellprob|dP|outlines)",
    ),
    _Convention(
        "ilastik",
        (r"(.+)_Labels", r"(.+)-\w+_Labels"),  # the name of an HDF5 dataset follows that of its file
        r"(.+?)(-\w+)?_(Probabilities|Simple Segmentation|Uncertainty|Features|Object Predictions)",
    ),
)


class _Pairing(NamedTuple):
    layout: str
    images: list[str]
    masks: dict[str, list[str]]  # by image path
    unpaired_masks: list[str]


def read_side_masks(tree: Tree) -> Dataset | None:
    """Return the dataset of a directory such as x.tif with x_masks.tif or x_Labels.h5, or None."""
    if is_wrapped(tree) or (pairing := _pair_files(tree)) is None:
        return None
    samples, problems = [], []
    for path in pairing.images:
        masks = [tree.source(mask) for mask in pairing.masks.get(path, ())]
        samples.append(Sample(path, tree.source(path), MaskFile(masks[0]) if masks else None, split_of(path)))
        if len(masks) > 1:
            message = f"{tree.source(path)}: has several masks ({listed(masks)}). Keep one."
            problems.append(DataProblem(path, "several masks", message))
    for path in pairing.unpaired_masks:
        message = f"{tree.source(path)}: matches no single image beside it. Rename it, or remove it."
        problems.append(DataProblem(f"{stem(path)} (mask)", "unpaired mask", message, split_of(path)))
    return with_table(with_lists(assemble(pairing.layout, samples, problems), split_lists(tree)), tree)


def find_side_files(tree: Tree) -> set[str]:
    """Return the paths of the masks and by-products in such a directory, which are not images to segment."""
    pairing = _pair_files(tree)
    return set(tree.images) - {*pairing.images, *pairing.unpaired_masks} if pairing else set()


def _pair_files(tree: Tree) -> _Pairing | None:
    stems = {path: stem(path) for path in tree.images}
    pairings = (_pair_by_convention(stems, convention) for convention in _CONVENTIONS)
    return next((pairing for pairing in pairings if pairing and pairing.masks), None)


def _pair_by_convention(stems: dict[str, str], convention: _Convention) -> _Pairing | None:
    mask_pattern = re.compile("|".join(convention.masks))
    if not (mask_paths := {path for path, name in stems.items() if mask_pattern.fullmatch(name)}):
        return None
    by_stem: dict[str, list[str]] = {}
    for path, name in stems.items():
        for key in {fold(name), fold(name).removesuffix("_img")} if path not in mask_paths else ():
            by_stem.setdefault(key, []).append(path)

    def find_images(pattern: str, path: str) -> list[str]:
        return by_stem.get(fold(match[1]), []) if (match := re.fullmatch(pattern, stems[path])) else []

    masks: dict[str, list[str]] = {}
    unpaired = set(mask_paths)
    for pattern in convention.masks:
        matches: dict[str, list[str]] = {}
        for path in sorted(unpaired):
            if len(images := find_images(pattern, path)) == 1:
                matches.setdefault(images[0], []).append(path)
                unpaired.remove(path)
        masks = matches | masks
    images = [p for p in stems if p not in mask_paths and not find_images(convention.by_products, p)]
    return _Pairing(convention.layout, images, masks, sorted(unpaired))
