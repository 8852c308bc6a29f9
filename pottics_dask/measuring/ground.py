"""The size of each pixel of a map on its ellipsoid, which varies with the projection's distortion."""

import math

import numpy as np

from pottics_dask.images.geo import Georeference
from pottics_dask.images.windows import Window

_NODE_DISTANCE = 10_000  # metres; interpolating over this distance changes areas by about 1e-6
_MAX_NODE_STEP = 256  # pixels


class GroundGrid:
    """Computes ground sizes at a lattice of pixels, and interpolates between them.

    Parameters
    ----------
    georeference : Georeference
        It must have a `pixel_size`. Where its CRS has no ellipsoid or no inverse, that size is used.
    shape : (int, int)
    """

    def __init__(self, georeference: Georeference, shape: tuple[int, int]) -> None:
        from pyproj import CRS, Transformer
        from pyproj.exceptions import ProjError

        assert georeference.transform and georeference.pixel_size
        self._affine, self._shape = np.reshape(georeference.transform, (2, 3)), shape
        self._step = min(max(int(_NODE_DISTANCE / max(georeference.pixel_size)), 1), _MAX_NODE_STEP)
        crs = CRS(georeference.crs)
        crs = crs.sub_crs_list[0] if crs.is_compound else crs
        crs = (crs.is_bound and crs.source_crs) or crs
        steps = self._affine[:, :2] * crs.axis_info[0].unit_conversion_factor
        height, width = georeference.pixel_size
        self._nominal_metric = np.array(
            [width**2, 0, height**2] if crs.is_geographic else (steps.T @ steps).ravel()[[0, 1, 3]]
        )
        self._geod, self._transformer = crs.get_geod(), None
        if self._geod and (geodetic_crs := crs.geodetic_crs):
            self._radians_per_unit = geodetic_crs.axis_info[0].unit_conversion_factor
            try:
                self._transformer = Transformer.from_crs(crs, geodetic_crs, always_xy=True)
            except ProjError:  # a projection without an inverse
                self._transformer = None

    def compute_areas(self, window: Window) -> np.ndarray:
        """Return the area in square metres of each pixel of `window`, (h, w)."""
        rows, columns = (np.arange(part.start, part.stop) for part in window)
        row_nodes, row_indices, row_weights = self._locate_nodes(rows, 0)
        column_nodes, column_indices, column_weights = self._locate_nodes(columns, 1)
        xx, xy, yy = self._compute_node_metrics(row_nodes, column_nodes)
        nodes = np.sqrt(np.maximum(xx * yy - xy**2, 0))
        node_rows = nodes[:, column_indices] + np.diff(nodes, axis=1)[:, column_indices] * column_weights
        areas = np.diff(node_rows, axis=0)[row_indices]
        areas *= row_weights[:, None]
        areas += node_rows[row_indices]
        return areas

    def interpolate_metrics(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the metric at some pixels of one window, as `compute_metrics` does but faster."""
        row_nodes, y, y_weights = self._locate_nodes(rows, 0)
        column_nodes, x, x_weights = self._locate_nodes(columns, 1)
        nodes = self._compute_node_metrics(row_nodes, column_nodes)
        upper, lower = (
            nodes[:, row, x] * (1 - x_weights) + nodes[:, row, x + 1] * x_weights for row in (y, y + 1)
        )
        return upper * (1 - y_weights) + lower * y_weights

    def compute_metrics(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return (u.u, u.v, v.v) in square metres, where u and v are a pixel's steps along x and y.

        Parameters
        ----------
        rows, columns : ndarray of shape (n,)
            Pixel indices, which may be fractional.

        Returns
        -------
        ndarray of shape (3, n)
        """
        nominal = np.broadcast_to(self._nominal_metric[:, None], (3, len(rows)))
        if self._transformer is None or not len(rows):
            return nominal
        with np.errstate(invalid="ignore"):  # outside the projection's domain
            u = self._to_geocentric(rows + 0.5, columns + 1) - self._to_geocentric(rows + 0.5, columns)
            v = self._to_geocentric(rows + 1, columns + 0.5) - self._to_geocentric(rows, columns + 0.5)
            metrics = np.stack([(u * u).sum(axis=0), (u * v).sum(axis=0), (v * v).sum(axis=0)])
        return np.where(np.isfinite(metrics).all(axis=0), metrics, nominal)

    def _compute_node_metrics(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        metrics = self.compute_metrics(np.repeat(rows, len(columns)), np.tile(columns, len(rows)))
        return metrics.reshape(3, len(rows), len(columns))

    def _locate_nodes(self, positions: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the nodes around `positions`, each position's preceding node, and the next one's weight."""
        cells = positions // self._step
        nodes = np.minimum(np.arange(cells.min(), cells.max() + 2) * self._step, self._shape[axis] - 1)
        indices = cells - cells.min()
        return nodes, indices, (positions - nodes[indices]) / np.maximum(np.diff(nodes), 1)[indices]

    def _to_geocentric(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return Cartesian coordinates, (3, n), which have no discontinuity at a pole or the antimeridian."""
        assert self._transformer and self._geod
        angles = self._transformer.transform(*(self._affine @ np.stack([x, y, np.ones(len(x))])))
        longitude, latitude = np.multiply(angles, self._radians_per_unit)
        latitude = np.where(np.isfinite(latitude), latitude.clip(-math.pi / 2, math.pi / 2), np.nan)
        radius = self._geod.a / np.sqrt(1 - self._geod.es * np.sin(latitude) ** 2)
        axis_distance, z = radius * np.cos(latitude), radius * (1 - self._geod.es) * np.sin(latitude)
        return np.stack([axis_distance * np.cos(longitude), axis_distance * np.sin(longitude), z])
