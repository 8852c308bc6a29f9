"""The prediction for one image, as the kind of array that the image came in."""

from typing import Any

import numpy as np

from pottics_dask.evaluation.prediction import Prediction
from pottics_dask.images.axes import letters
from pottics_dask.images.containers.cf_conventions import get_result_attributes
from pottics_dask.io.source import Source
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.prediction.answers import Predictor, image_of
from pottics_dask.pipeline.prediction.chunked import predict_chunked


def has_named_axes(array: Any) -> bool:
    return "?" not in letters(getattr(array, "dims", "?"))


def predict_one(given_image: Any, predictor: Predictor, given: OutsideInputs) -> tuple[Any, str]:
    """The result, and any note on its scale."""
    opened = image_of(given_image)
    array = Source.of_photo(opened).location
    if getattr(array, "__dask_graph__", lambda: None)() is not None:
        result, scene = predict_chunked(opened, predictor, given)
    else:
        result = predictor.predict(scene := predictor.open(opened, given))
        if scene.scaled.image.is_small and not predictor.probabilities:
            result = Prediction.of(result, scene.image, predictor.model.encoding)
    if hasattr(array, "coords"):
        image = scene.scaled.image
        dims = [array.dims[image.axes.index(axis)] for axis in (*image.stack, "Y", "X")]
        coords = {name: values for name, values in array.coords.items() if set(values.dims) <= set(dims)}
        attributes = get_result_attributes(array.attrs)
        if predictor.probabilities:
            dims, coords["class"] = [*dims, "class"], list(predictor.model.encoding.names)
        elif image.may_lack_data:
            attributes["nodata"] = predictor.values[-1].item()
        plain = np.asarray(result) if isinstance(result, Prediction) else result
        result = type(array)(plain, coords=coords, dims=dims, attrs=attributes)
        if "grid_mapping" in array.encoding:  # where rioxarray names the coordinate with the CRS
            result.encoding["grid_mapping"] = array.encoding["grid_mapping"]
    return result, scene.scales.note
