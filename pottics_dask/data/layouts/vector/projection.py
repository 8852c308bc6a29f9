"""Convert the coordinates of a layer to the pixel coordinates of an image, with PROJ."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pottics_dask.data.layouts.vector.features import Feature, Layer, list_paths
from pottics_dask.data.layouts.vector.ogr import parse_crs
from pottics_dask.errors import InputError
from pottics_dask.images import open_image
from pottics_dask.io.source import Source

if TYPE_CHECKING:
    from pyproj import CRS

_IDENTITY = (1, 0, 0, 0, 1, 0)
_QGIS_IDENTITY = (1, 0, 0, 0, -1, 0)  # QGIS gives the rows of an image without a transform negative y

Transform = tuple[float, ...]  # from pixel to map coordinates, as in `Georeference.transform`


class ImageGrid(NamedTuple):
    """The pixel grid of an image. `crs` is WKT."""

    source: Source
    shape: tuple[int, int]
    transform: Transform | None
    crs: str | None

    @classmethod
    def from_source(cls, source: Source) -> "ImageGrid":
        image = open_image(source)
        if (georeference := image.georeference) is None:
            return cls(source, image.shape, None, None)
        return cls(source, image.shape, georeference.transform, georeference.crs)


class _Vertices(NamedTuple):
    """All vertices of a layer in one CRS, (N, 2), and the bounding box of each feature, (features, 2)."""

    xy: np.ndarray
    minima: np.ndarray
    maxima: np.ndarray


class LayerProjector:
    """Selects the features of a layer that intersect an image. The layer is reprojected once for each CRS."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self._offsets = np.cumsum([0, *(sum(map(len, list_paths([f]))) for f in layer.features)])
        self._vertices = self._index_vertices(np.concatenate([np.empty((0, 2)), *list_paths(layer.features)]))
        self._is_point = np.array([feature.is_point for feature in layer.features], bool)[:, None]
        self._reprojected: dict[str, _Vertices] = {}

    def project_features(self, image: ImageGrid) -> list[Feature]:
        """Return the features whose bounding boxes intersect `image`, in its pixel coordinates."""
        height, width = image.shape
        for vertices, transform in self._list_interpretations(image) if self.layer.features else ():
            matrix = np.reshape(transform, (2, 3))
            corners = np.array([(0, 0, 1), (width, 0, 1), (0, height, 1), (width, height, 1)]) @ matrix.T
            low, high = corners.min(axis=0), corners.max(axis=0)
            # A point on the boundary may be in the first row or column.
            intersects = np.where(
                self._is_point,
                (vertices.maxima >= low) & (vertices.minima <= high),
                (vertices.maxima > low) & (vertices.minima < high),
            )
            intersects &= np.isfinite(vertices.maxima)  # PROJ returns infinity outside its domain
            inverse, features = np.linalg.pinv(matrix[:, :2]).T, []
            for index in np.flatnonzero(intersects.all(axis=1)):
                xy = vertices.xy[self._offsets[index] : self._offsets[index + 1]]
                feature = _replace_vertices(self.layer.features[index], (xy - matrix[:, 2]) @ inverse)
                features += _split_points(feature, image.shape) if feature.is_point else [feature]
            if features:
                return features
        return []

    def explain_no_overlap(self, image: ImageGrid) -> str:
        """Return the likely cause and remedy if no feature intersects `image`."""
        layer_crs = self.layer.crs.name if self.layer.crs else "an unstated CRS"
        if not self.layer.is_from_qupath and image.transform:
            image_crs = parse_crs(image.crs, image.source)
            return (
                f"Its shapes are in {layer_crs}, and the image is in "
                f"{image_crs.name if image_crs else 'an unstated CRS'}. Check the CRS and the extent of both."
            )
        if self.layer.crs and not self.layer.is_from_qupath:
            return f"Its shapes are in {layer_crs}, but the image has no map coordinates. Georeference it."
        return "Its coordinates must be pixels of the image at full resolution."

    def _index_vertices(self, xy: np.ndarray) -> _Vertices:
        return _Vertices(xy, *(ufunc.reduceat(xy, self._offsets[:-1]) for ufunc in (np.minimum, np.maximum)))

    def _list_interpretations(self, image: ImageGrid) -> Iterator[tuple[_Vertices, Transform]]:
        """Yield each valid interpretation of the layer's coordinates, the most likely first."""
        if self.layer.is_from_qupath:
            yield self._vertices, _IDENTITY
        elif image.transform is None:
            if self._vertices.xy[:, 1].mean() < 0:
                yield self._vertices, _QGIS_IDENTITY
            elif not self.layer.crs:
                yield self._vertices, _IDENTITY
        else:
            image_crs = parse_crs(image.crs, image.source)
            # RFC 7946 specifies WGS 84 for a file without a CRS, but many programs write the image's units.
            if not (self.layer.crs and image_crs):
                yield self._vertices, image.transform
            if image_crs and (self.layer.crs or (abs(self._vertices.xy) <= (180, 90)).all()):
                yield self._reproject_vertices(image, image_crs), image.transform

    def _reproject_vertices(self, image: ImageGrid, image_crs: "CRS") -> _Vertices:
        from pyproj import Transformer
        from pyproj.exceptions import ProjError

        if (key := str(image.crs)) not in self._reprojected:
            try:
                transformer = Transformer.from_crs(self.layer.crs or "EPSG:4326", image_crs, always_xy=True)
            except ProjError as error:
                raise InputError(
                    f"{self.layer.source}: cannot be reprojected to {image_crs.name}, the CRS of "
                    f"{image.source} ({error}). Export the layer in that CRS."
                ) from None
            xy = np.column_stack(transformer.transform(*self._vertices.xy.T))
            self._reprojected[key] = self._index_vertices(xy)
        return self._reprojected[key]


def _split_points(feature: Feature, shape: tuple[int, int]) -> list[Feature]:
    """Return a feature for each point of `feature` that is inside an image of `shape`."""
    return [
        feature._replace(parts=[[point]], identifier=f"{feature.identifier}/{index}")
        for index, point in enumerate(path[:1].round(6) for [path] in feature.parts)
        if 0 <= point[0, 0] < shape[1] and 0 <= point[0, 1] < shape[0]
    ]


def _replace_vertices(feature: Feature, xy: np.ndarray) -> Feature:
    offsets = itertools.accumulate(map(len, list_paths([feature])), initial=0)
    paths = (xy[start:stop] for start, stop in itertools.pairwise(offsets))
    return feature._replace(parts=[[next(paths) for _ in part] for part in feature.parts])
