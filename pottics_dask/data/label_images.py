"""Tell from their paths which pictures in a folder are labels of other pictures."""

import itertools
import posixpath
import re
from collections import defaultdict

from pottics_dask.data.layouts.covering import find_covering_masks
from pottics_dask.data.layouts.folders import SIDE_MASK, get_name_keys
from pottics_dask.data.layouts.image_matching import Files, join_channels_by_masks, match_masks
from pottics_dask.data.layouts.matching import Matcher
from pottics_dask.data.layouts.pairing import IMAGE_FOLDERS, MASK_FOLDERS
from pottics_dask.data.layouts.side_masks import find_side_files
from pottics_dask.io.tree import Tree, fold

_MAX_PROBED_FILES = 8
PHOTO_FOLDERS = (*IMAGE_FOLDERS, "jpegimages", "leftimg8bit")
# What VOC, Cityscapes, nnU-Net and LabelMe's converters write. Nobody keeps photos under these names.
_ALWAYS = re.compile(
    r"(^|/)(segmentation(class|object)\w*|gtfine|gtcoarse|labelst[rs])/|_json/label(_viz)?\.png$"
)


def label_images(tree: Tree) -> set[str]:
    """The paths of the masks among a tree's images.

    A name such as labels/ or x_mask.png is not enough: the image that it labels must be there too.
    """
    keys = [(path, key) for path in tree.images for key in get_name_keys(tree, path)]
    known = {key for _, key in keys}
    labels = {path for path, key in keys if (side := SIDE_MASK.fullmatch(key)) and side[1] in known}
    labels |= find_side_files(tree)
    labels |= {path for path in tree.images if _ALWAYS.search(fold(path))}
    photos = _folders_named(tree, PHOTO_FOLDERS)
    for parent, folders in _folders_named(tree, MASK_FOLDERS).items():
        beside = photos.get(parent, {})
        for folder, masks in folders.items():
            # masks/images/ is no part of a dataset: `predict` wrote it for the whole parent folder.
            ours = any(posixpath.join(parent, path.partition("/")[0]) in beside for path in masks)
            if not ours and any(
                _any_paired(_get_files(tree, *images), _get_files(tree, folder, masks))
                for images in beside.items()
            ):
                labels |= {f"{folder}/{path}" for path in masks}
    return labels


def _folders_named(tree: Tree, names: tuple[str, ...]) -> dict[str, dict[str, list[str]]]:
    """The images below each folder of one of these names, at any depth: by its parent, then by its path."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in tree.images:
        parts = path.split("/")
        for depth, name in enumerate(parts[:-1], 1):
            if fold(name) in names:
                folder = "/".join(parts[:depth])
                found[posixpath.dirname(folder)][folder].append("/".join(parts[depth:]))
    return found


def _get_files(tree: Tree, directory: str, paths: list[str]) -> Files:
    return {path: tree.source(f"{directory}/{path}") for path in paths}


def _any_paired(images: Files, masks: Files) -> bool:
    matcher = Matcher(images)
    if any(len(matcher.match(mask).images) == 1 for mask in masks):
        return True
    if any(len(match.images) == 1 for match in match_masks(images, masks).values()):
        return True
    if join_channels_by_masks(images, list(masks)) is not None:
        return True
    first_masks, first_images = (
        dict(itertools.islice(files.items(), _MAX_PROBED_FILES)) for files in (masks, images)
    )
    return bool(find_covering_masks(first_masks, first_images))
