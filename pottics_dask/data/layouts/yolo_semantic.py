"""Ultralytics' semantic layout: a YAML file with `masks_dir`, and a mask of class ids for each image."""

import re
from collections.abc import Mapping
from typing import Any

from pottics_dask.data.labels.encoding import Encoding, Label
from pottics_dask.io.tree import Tree, stem

SEMANTIC_KEYS = ("masks_dir", "label_mapping")
_IGNORE_ID = 255
_IGNORE_WORDS = ("ignore_label", "null", "~", "")


def find_mask_file(tree: Tree, image: str, settings: Mapping[str, Any]) -> str | None:
    """Return the path of the mask of `image`: `masks_dir` replaces the last directory named images."""
    if not (parts := re.fullmatch(r"(?i)(.*/)?images/(.+)", stem(image))):
        return None
    directory = (settings.get("masks_dir") or "masks").replace("\\", "/").removeprefix("./").strip("/")
    return tree.find(
        *(f"{parts[1] or ''}{directory}/{parts[2]}.{end}" for end in ("png", "bmp", "tif", "tiff"))
    )


def make_semantic_table(names: Mapping[int, str], settings: Mapping[str, Any]) -> Encoding:
    """Return the class table for the values that the masks store, which `label_mapping` maps to class ids.

    An unmapped value is its own class id, and the id 255 is void. A single name is the foreground, id 1.
    """
    if len(names) == 1:
        names = {0: "background", 1: next(iter(names.values()))}
    entries = settings.get("label_mapping") or {}
    mapping = {
        int(value): _IGNORE_ID if class_id.strip() in _IGNORE_WORDS else int(class_id)
        for value, class_id in ({} if entries in _IGNORE_WORDS else entries).items()
    }
    mapping |= {class_id: class_id for class_id in (*names, _IGNORE_ID) if class_id not in mapping}
    if unknown_ids := sorted({*mapping.values()} - {*names, _IGNORE_ID}):
        raise ValueError(f"label_mapping has the class id {unknown_ids[0]}, which names does not list")
    pairs = sorted(mapping.items(), key=lambda pair: pair[1])
    classes = [Label(value, name=names[class_id]) for value, class_id in pairs if class_id != _IGNORE_ID]
    return Encoding.of(classes, [Label(value) for value, class_id in pairs if class_id == _IGNORE_ID])
