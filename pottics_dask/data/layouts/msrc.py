"""MSRC v2: Images/, GroundTruth/ with masks named like 1_1_s_GT, and the TextonBoost lists."""

import re

from pottics_dask.data.dataset import Dataset
from pottics_dask.data.labels.encoding import BLACK, Encoding, Label
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import assemble, pair
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.io.tree import Tree

_CLASSES = {
    "building": (128, 0, 0), "grass": (0, 128, 0), "tree": (128, 128, 0), "cow": (0, 0, 128),
    "sheep": (0, 128, 128), "sky": (128, 128, 128), "aeroplane": (192, 0, 0), "water": (64, 128, 0),
    "face": (192, 128, 0), "car": (64, 0, 128), "bicycle": (192, 0, 128), "flower": (64, 128, 128),
    "sign": (192, 128, 128), "bird": (0, 64, 0), "book": (128, 64, 0), "chair": (0, 192, 0),
    "road": (128, 64, 128), "cat": (0, 192, 128), "dog": (128, 192, 128), "body": (64, 64, 0),
    "boat": (192, 64, 0),
}  # fmt: skip
# The 21-class protocol leaves out horse and mountain, which have too few images.
_VOID = {"void": BLACK, "horse": (128, 0, 128), "mountain": (64, 0, 0)}
_TABLE = Encoding.of(
    *([Label(None, colour, name) for name, colour in part.items()] for part in (_CLASSES, _VOID))
)


def read(tree: Tree) -> Dataset | None:
    images, masks = tree.folder("Images"), tree.folder("GroundTruth")
    # Other sets use these folder names too, with colours of their own.
    if not (images and masks and any(re.fullmatch(r"\d+_\d+_s_GT\.\w+", path) for path in masks.images)):
        return None
    dataset = assemble("MSRC", *pair(images, masks), table=_TABLE)
    return with_table(with_lists(dataset, split_lists(tree)), tree)
