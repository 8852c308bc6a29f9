"""A row for each connected object."""

import functools
from collections.abc import Iterator

import numpy as np

from pottics_dask.images import LazyImage, Window
from pottics_dask.measuring import measure
from pottics_dask.pipeline.measurements.predicted_mask import PredictedMask, Scale

_MAX_DISTORTION = 0.01  # up to which positions stay multiples of the nominal pixel size, as in UTM
_COLUMNS = (
    "object",
    "class",
    "pixels",
    "unit",
    "area",
    "perimeter",
    "x",
    "y",
    "left",
    "top",
    "right",
    "bottom",
)


def object_rows(mask: PredictedMask, name: str) -> Iterator[list[str | float]]:
    """The headings, and then the objects of each plane of the image `name`."""
    image, scale, names = mask.image, Scale.from_image(mask.image), mask.encoding.names
    transform = image.georeference and image.georeference.transform
    places = ["map_x", "map_y"] if transform else []
    yield [
        "image",
        *map(str.lower, image.stack),
        *_COLUMNS,
        *places,
        *(f"mean_{c}" for c in _channels(image)),
    ]
    for plane in mask.planes():
        read = functools.partial(_intensities, image, plane.number)
        found = measure(plane.objects, plane.classes, read, image.shown_channels, scale.spacing, scale.ground)
        points = np.hstack([found.centroids, found.boxes]) * np.tile(
            _get_spacings(scale, image, found.centroids), 3
        )
        columns = [found.areas, found.perimeters, points[:, [1, 0, 3, 2, 5, 4]]]
        if transform:
            a, b, c, d, e, f = transform
            columns.append(found.centroids @ [[b, e], [a, d]] + [c, f])
        for at, figures in enumerate(np.column_stack([*columns, found.means])):
            kind, pixels = names[mask.object_class(found.classes[at])], int(found.pixels[at])
            yield [name, *plane.place.values(), at + 1, kind, pixels, scale.unit, *figures.tolist()]


def _get_spacings(scale: Scale, image: LazyImage, centroids: np.ndarray) -> np.ndarray:
    """Return the pixel height and width that convert positions: on a distorted map, each centroid's own."""
    if scale.ground:
        rows, columns = np.linspace(0, np.subtract(image.shape, 1), 3).T
        samples = np.sqrt(scale.ground.compute_metrics(np.repeat(rows, 3), np.tile(columns, 3))[[2, 0]].T)
        if not np.allclose(samples, scale.spacing, rtol=_MAX_DISTORTION, atol=0):
            return np.sqrt(scale.ground.compute_metrics(*(centroids.T - 0.5))[[2, 0]].T)
    return np.array(scale.spacing)


def _channels(image: LazyImage) -> list[str]:
    """Their names, or their numbers from 1 unless each has a name of its own."""
    count, names = image.shown_channels, image.channel_names
    return list(names) if len(set(names) - {""}) == count else [str(at + 1) for at in range(count)]


def _intensities(image: LazyImage, plane: int, window: Window) -> np.ndarray:
    if image.appearance.is_indexed:
        return image.pixels(window, plane=plane).values
    return image.read(window, plane=plane)
