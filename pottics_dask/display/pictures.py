"""Small pictures to embed in HTML.

No set of colours tells twenty classes apart for every reader. So each image's classes get colours of their
own from a short safe list, and areas are also outlined and named.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage
from skimage.segmentation import find_boundaries

from pottics_dask.images.photos import working_image, working_labels

SIDE = 320  # pixels
# Okabe and Ito's colours, then some of Paul Tol's.
COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#f0e442", "#56b4e9", "#e69f00",
    "#332288", "#ffffff", "#882255", "#999933", "#000000",
)  # fmt: skip
_SAFEST = 7
_MARK = np.array([170, 160, 20], np.uint8)  # yellow
_MOST_NAMED = 24  # classes in a legend
_TAGGED = 0.01  # the least share of a picture that has room for a name


@dataclass(frozen=True)
class Tag:
    text: str
    left: float  # this and the next are shares of the picture's size
    top: float


@dataclass(frozen=True)
class Picture:
    caption: str
    uri: str
    tags: tuple[Tag, ...] = ()


@dataclass(frozen=True)
class Strip:
    """Pictures of one image, side by side, with the colour of each class that they show."""

    pictures: tuple[Picture, ...]
    legend: tuple[tuple[str, str], ...]
    unlisted: int  # classes that are too many and too small for the legend


def strip(
    image: np.ndarray,
    maps: Mapping[str, np.ndarray],
    names: Sequence[str],
    marks: Mapping[str, np.ndarray] | None = None,
) -> Strip:
    """The image, then an overlay of each of the `maps` of class indices, then each of the boolean `marks`."""
    small = working_image(image, SIDE)
    shrunk = {caption: working_labels(labels, SIDE) for caption, labels in maps.items()}
    areas = np.zeros(len(names), int)
    for labels in shrunk.values():
        areas += np.bincount(labels[labels >= 0], minlength=len(names))
    shown = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)].tolist()
    colours = _colours(shown)
    pictures = [picture("Image", small)]
    for caption, labels in shrunk.items():
        tags = _tags(labels, shown[:_MOST_NAMED], names)
        pictures.append(picture(caption, _overlay(small, labels, colours, len(names)), tags))
    for caption, mask in (marks or {}).items():
        pictures.append(
            picture(caption, np.where(_shrunk(mask, SIDE)[..., None], small // 3 + _MARK, small // 3))
        )
    legend = tuple((names[k], colours[k]) for k in shown[:_MOST_NAMED])
    return Strip(tuple(pictures), legend, len(shown) - len(legend))


def picture(caption: str, pixels: np.ndarray, tags: tuple[Tag, ...] = ()) -> Picture:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return Picture(caption, "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode(), tags)


def highlight(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The image dimmed outside `mask`, with its outline."""
    shown = np.where(mask[..., None], image, image // 4)
    shown[find_boundaries(mask, mode="inner")] = 255, 255, 0
    return shown


def highlighted(caption: str, image: np.ndarray, mask: np.ndarray, side: int) -> Picture:
    return picture(caption, highlight(working_image(image, side), _shrunk(mask, side)))


def outlined(caption: str, image: np.ndarray, regions: np.ndarray) -> Picture:
    """Enlarged if it is small, or the outlines would cover it."""
    zoom = max(1, 2 * SIDE // max(regions.shape))
    image, regions = (array.repeat(zoom, 0).repeat(zoom, 1) for array in (image, regions))
    return picture(caption, np.where(_borders(regions)[..., None], np.uint8(255), image))


def heat_map(caption: str, probabilities: np.ndarray, side: int) -> Picture:
    """Black for 0, and white for 1."""
    return picture(caption, working_image(np.rint(255 * probabilities.clip(0, 1)).astype(np.uint8), side))


def _shrunk(mask: np.ndarray, side: int) -> np.ndarray:
    return working_labels(mask.view(np.int8), side).astype(bool)


def _colours(classes: Sequence[int]) -> dict[int, str]:
    """A class keeps its colour from image to image, unless a larger class here has taken it."""
    chosen: dict[int, str] = {}
    for at, k in enumerate(classes):
        wanted = (COLOURS[k % _SAFEST], *COLOURS)
        taken = set(chosen.values())
        chosen[k] = next((colour for colour in wanted if colour not in taken), COLOURS[at % len(COLOURS)])
    return chosen


def _overlay(image: np.ndarray, labels: np.ndarray, colours: Mapping[int, str], classes: int) -> np.ndarray:
    """Over the image in grey, whose own colours would shift those of the classes. Void stays grey."""
    table = np.zeros((classes + 1, 3))
    for k, colour in colours.items():
        table[k] = ImageColor.getrgb(colour)
    grey = image.mean(2, keepdims=True)
    mixed = np.where(labels[..., None] < 0, grey, 0.4 * grey + 0.6 * table[labels]).astype(np.uint8)
    mixed[_borders(labels)] = 255
    return mixed


def _borders(labels: np.ndarray) -> np.ndarray:
    """One pixel wide."""
    padded = np.pad(labels, ((0, 1), (0, 1)), "edge")
    return (labels != padded[1:, :-1]) | (labels != padded[:-1, 1:])


def _tags(labels: np.ndarray, classes: Sequence[int], names: Sequence[str]) -> tuple[Tag, ...]:
    """Each class's name, at the point that lies deepest inside it."""
    tags = []
    for k in classes:
        if (inside := labels == k).mean() >= _TAGGED:
            depths = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
            top, left = (np.array(np.unravel_index(depths.argmax(), depths.shape)) + 0.5) / depths.shape
            tags.append(Tag(names[k], left, top))
    return tuple(tags)
