"""Labels that come as a two-valued mask for each class."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pottics_dask.data.labels.encoding import TRANSPARENT, UNTOLD, VOID_NAMES, Label
from pottics_dask.data.labels.masks import Mask, MaskFile, Supervision, draw_aligned, named_mask, peek_labels
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.images.rasters import Header
from pottics_dask.io.source import Source
from pottics_dask.io.tree import fold

UNPAINTED = "background"
_PEEKS = 4


def painted(labels: Sequence[Label]) -> list[Label]:
    """The labels that are not the empty canvas: transparent where a mask has that, or else 0 or black."""
    if TRANSPARENT in labels:
        return [label for label in labels if label != TRANSPARENT]
    return [label for label in labels if label.number not in (0, -1)]


def is_binary(masks: Sequence[Source]) -> bool:
    """Whether a few of these masks, between them, use a single paint."""
    few = masks[:: -(-len(masks) // _PEEKS)]
    return len({label for source in few for label in painted(peek_labels(source) or ())}) <= 1


@dataclass(frozen=True)
class ClassMasks:
    """One image's masks, each with its class's name. Where they overlap, the smaller class is on top.

    With `has_rest`, what no mask covers is the background. Otherwise it is void.
    """

    files: tuple[tuple[str, Source], ...]
    has_rest: bool = True
    supervision: ClassVar[Supervision] = "mask"

    @property
    def source(self) -> Source:
        return self.files[0][1]

    def __str__(self) -> str:
        return listed([source for _, source in self.files], 2)

    def digest(self) -> str:
        parts = [self.has_rest, [(name, source.digest()) for name, source in self.files]]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def draw(self, image: Header) -> Mask:
        areas: dict[str, np.ndarray] = {}
        for name, source in self.files:
            areas[name] = areas.get(name, False) | _area(name, source, image)
        sizes = {name: int(area.sum()) for name, area in areas.items()}
        names = ["", *sorted(sizes, key=lambda name: (-sizes[name], name))]
        canvas = np.zeros(image.shown, np.uint16)
        for code, name in enumerate(names[1:], 1):
            for under, shared in enumerate(np.bincount(canvas[areas[name]]).tolist()):
                if under and _are_versions(shared, sizes[name], sizes[names[under]]):
                    raise InputError(
                        f"{self}: {names[under]!r} and {name!r} cover mostly the same pixels, so they are "
                        "two versions of one mask rather than two classes. Choose one with --masks."
                    )
            canvas[areas[name]] = code
        void = str(UNTOLD.name)
        names = [void if fold(name) in VOID_NAMES else name for name in names]
        return replace(named_mask(canvas, [UNPAINTED if self.has_rest else void, *names[1:]]), oriented=True)


def _area(name: str, source: Source, image: Header) -> np.ndarray:
    mask = draw_aligned(MaskFile(source), image)
    if len(paints := painted(mask.labels)) > 1:
        raise InputError(
            f"{source}: is named as the mask of the class {name!r}, but has several paints "
            f"({listed(paints, 3)}). Save it as white on black, in PNG and without antialiasing. If its "
            "values are the classes, pass --read-as classes."
        )
    return np.array([label in paints for label in mask.labels])[mask.codes]


def _are_versions(shared: int, smaller: int, larger: int) -> bool:
    """Two people's outlines cross each other. A class within another, as a nucleus in its cell, does not."""
    is_within = shared >= 0.98 * smaller and shared < 0.9 * larger
    return 2 * shared > larger and not is_within
