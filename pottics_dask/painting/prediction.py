"""The network's prediction of a view, at the view's resolution."""

from dataclasses import dataclass

import numpy as np

from pottics_dask.data import VOID
from pottics_dask.images import Window
from pottics_dask.painting.views import View
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.pipeline.suggestion import uncertainty


@dataclass(frozen=True)
class ViewPrediction:
    """`labels` is VOID, and `uncertainties` is 0, at nodata and where nothing is predicted yet."""

    view: View
    labels: np.ndarray
    uncertainties: np.ndarray

    @classmethod
    def from_view(cls, view: View) -> "ViewPrediction":
        return cls(view, np.full(view.shape, VOID, np.int16), np.zeros(view.shape, np.float32))

    def predict_window(self, scene: Segmentation, window: Window) -> None:
        """Fill in a part of the view's window."""
        for piece in scene.pieces("pixel", window, self.view.plane, probabilities=True):
            assert piece.probabilities is not None
            source, target = self.view.picks(piece.window)
            self.labels[target] = labels = piece.labels[source]
            self.uncertainties[target] = uncertainty(piece.probabilities[source]) * (labels > VOID)
