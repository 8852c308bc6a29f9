"""An array of labels that a notebook shows over its image."""

from typing import Any, Self

import numpy as np

from pottics_dask.data import Encoding, working_image
from pottics_dask.images.photos import resample

_KEPT = 320  # pixels along the image's longer side, which keeps a prediction small


class Prediction(np.ndarray):
    """(H, W) class values. It is an ordinary array, and what is computed or cut from it has no picture."""

    _about: tuple[np.ndarray, Encoding] | None = None

    @classmethod
    def of(cls, values: np.ndarray, image: np.ndarray, encoding: Encoding) -> Self:
        prediction = values.view(cls)
        prediction._about = working_image(image, _KEPT), encoding
        return prediction

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def _repr_html_(self) -> str | None:
        if self._about is None:
            return None
        from pottics_dask.display.pages import fragment

        image, encoding = self._about
        values, counts = np.unique(np.asarray(self), return_counts=True)
        index = {value: k for k, value in enumerate(encoding.values.tolist())}
        classes = np.array([index.get(value, -1) for value in values.tolist()])
        labels = classes[np.searchsorted(values, resample(self, image.shape[:2]))]
        names = (*encoding.names, "unknown")
        rows = [(names[classes[at]], values[at], counts[at] / self.size) for at in np.argsort(-counts)]
        return fragment("prediction", image=image, labels=labels, names=encoding.names, rows=rows)
