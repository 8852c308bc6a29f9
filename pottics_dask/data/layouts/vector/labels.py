"""The features that intersect one image, as its labels."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pottics_dask.data.labels.encoding import UNTOLD
from pottics_dask.data.layouts.vector.features import Feature
from pottics_dask.data.shapes.drawing import Drawing, Shape, ShapeLabels, smaller_on_top
from pottics_dask.data.shapes.polygons import Polygons
from pottics_dask.data.shapes.spans import as_points
from pottics_dask.data.shapes.strokes import Stroke
from pottics_dask.images.rasters import Header

UNLABELLED = str(UNTOLD.name)
REGION = "Region*"  # QuPath's class for the areas within which everything is labelled

ClassifiedFeature = tuple[str | None, Feature]  # the class name, if any, and the feature


class ReferencePoint(NamedTuple):
    """A labelled point and the pixel that contains it. `identifier` is equal in overlapping images."""

    identifier: str
    class_name: str
    row: int
    column: int


@dataclass(frozen=True)
class VectorLabels(ShapeLabels):
    """`payload` is the result of `encode_features`. `class_codes` pairs names with the layer's codes."""

    class_codes: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    has_only_points: bool = False
    format = "vector data"

    def parse(self, image: Header) -> Drawing:
        uncovered_class, entries = json.loads(self.payload or "")
        regions, areas, strokes = [], [], []
        for name, has_area, coordinates, _ in entries:
            parts = [[as_points(ring) for ring in part] for part in coordinates]
            if not has_area:
                strokes += [Shape(name, Stroke(path)) for [path] in parts]
            elif name == REGION:
                regions.append(Shape(uncovered_class, Polygons(parts, snapped=False)))
            else:
                areas.append(Shape(name, Polygons(parts, snapped=False)))
        shapes = [*regions, *smaller_on_top(areas), *strokes]
        return Drawing(shapes, image.shown, UNLABELLED if regions else uncovered_class)

    def list_points(self) -> list[ReferencePoint]:
        """Return each point of labels with `has_only_points`, including those that share a pixel."""
        return [
            ReferencePoint(identifier, name, int(y), int(x))
            for name, _, [[(x, y)]], identifier in json.loads(self.payload or "")[1]
        ]


def encode_features(features: Sequence[ClassifiedFeature], uncovered_class: str) -> str:
    """Return JSON with the class of uncovered pixels, and each feature's class and pixel coordinates."""
    entries = [
        (
            name,
            feature.has_area,
            [[ring.round(6).ravel().tolist() for ring in part] for part in feature.parts],
            feature.identifier,
        )
        for name, feature in _resolve_unclassified(features)
    ]
    return json.dumps([uncovered_class, entries])


def _resolve_unclassified(features: Sequence[ClassifiedFeature]) -> Iterator[tuple[str, Feature]]:
    """An area without a class is unlabelled, unless it is a rectangle that encloses other shapes."""
    corners = np.array([feature.parts[0][0][0] for name, feature in features if name]).reshape(-1, 2)
    for name, feature in features:
        if name:
            yield name, feature
        elif feature.has_area and feature.is_annotation:
            outline = feature.parts[0][0]
            low, high = outline.min(axis=0), outline.max(axis=0)
            is_rectangle = Polygons(feature.parts).area > 0.999 * np.prod(high - low)
            is_region = is_rectangle and ((low <= corners) & (corners <= high)).all(axis=1).any()
            yield REGION if is_region else UNLABELLED, feature
