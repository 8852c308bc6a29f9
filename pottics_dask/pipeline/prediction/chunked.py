"""One large Dask array as another, with a task for each block that reads only the chunks around it."""

import itertools
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pottics_dask.images import LazyImage, ScaledImage, Scaling, Window
from pottics_dask.images.containers.cf_conventions import apply_attributes
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.held import Held, Index
from pottics_dask.images.scaled import open_for_scaling, open_scaled
from pottics_dask.images.windows import cells, shape_of, whole
from pottics_dask.io.source import Source
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.pipeline.prediction.answers import Predictor
from pottics_dask.pipeline.scales import Scales
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store


@dataclass(frozen=True)
class _Job:
    predictor: Predictor
    given: OutsideInputs
    header: dict[str, Any]  # the image's fields, without its array
    shape: tuple[int, ...]
    dtype: np.dtype
    scales: Scales

    def image(self, parts: list[tuple[Index, np.ndarray]]) -> LazyImage:
        image = LazyImage(Source(None), arrays=[Held(self.shape, self.dtype, parts)], **self.header)
        return replace(image, arrays=apply_attributes(image, image.attributes).arrays)


def predict_chunked(source: Any, predictor: Predictor, given: OutsideInputs) -> tuple[Any, Segmentation]:
    """A Dask array of (*stack, H, W) or (*stack, H, W, classes), and the image under the model."""
    import dask
    import dask.array as da

    model, method, scaling = predictor.model, predictor.method, predictor.model.encoding.scaling
    if isinstance(scaling, Scaling):
        image = open_for_scaling(source, scaling)
        scaled: Any = ScaledImage(
            image, scaling, scaling.locate(image.source, image.shown_channels, image.channel_names)
        )
    else:
        image = (scaled := Format1Image.open(source, scaling)).image
    scene = Segmentation(scaled, model, Store(None), given, predictor.scale)
    array = image.source.location
    array = array.data if hasattr(array, "dims") else array
    header = {
        f.name: getattr(image, f.name) for f in fields(image) if f.name not in ("source", "arrays", "reopen")
    }
    job = dask.delayed(_Job(predictor, given, header, array.shape, array.dtype, scene.scales), traverse=False)

    def parts(places: Any) -> tuple[Any, list[Any]]:
        indices = [image.index(0, _closed(window, image.shape), plane) for window, plane in places]
        return dask.delayed(indices, traverse=False), [array[index] for index in indices]

    # How its numbers are scaled is decided once, from a sample, and only when something is computed.
    is_plain = not isinstance(scaling, Scaling) or (image.dtype == np.uint8 and scaling.kind == "8-bit")
    sampled = parts(image.sample_windows() if image.has_alpha or not is_plain else [])
    decided = dask.delayed(_decide)(job, *sampled)
    depth = (len(model.encoding.names),) * predictor.probabilities
    dtype = np.float32 if predictor.probabilities else predictor.values.dtype
    windows = cells(whole(image.shape), scene.block_shape(method, predictor.probabilities))

    def block(window: Window, plane: int) -> Any:
        seen = scene.surroundings(method, window) if isinstance(scaling, Scaling) else whole(image.shape)
        result = dask.delayed(_predict_block)(job, decided, *parts([(seen, plane)]), window, plane)
        return da.from_delayed(result, (*shape_of(window), *depth), dtype)

    def joined(plane: int) -> Any:
        rows = itertools.groupby(windows, lambda window: window[0])
        return da.concatenate(
            [da.concatenate([block(window, plane) for window in row], 1) for _, row in rows]
        )

    planes = da.stack([joined(plane) for plane in range(image.planes)])
    return planes.reshape(*image.stack.values(), *planes.shape[1:]), scene


def _closed(window: Window, shape: tuple[int, int]) -> Window:
    rows, columns = (slice(*part.indices(side)[:2]) for part, side in zip(window, shape, strict=True))
    return rows, columns


def _decide(job: _Job, indices: list[Index], values: list[np.ndarray]) -> tuple[tuple[int, ...], float, bool]:
    """The places of the model's channels, their gain, and whether any alpha is to be applied."""
    image, scaling = job.image(list(zip(indices, values, strict=True))), job.predictor.model.encoding.scaling
    has_alpha = image.has_alpha and image.alpha_varies
    if not isinstance(scaling, Scaling):
        return (), 1, has_alpha
    scaled = open_scaled(image, scaling)
    return scaled.places, scaled.gain, has_alpha


def _predict_block(
    job: _Job,
    decided: tuple[tuple[int, ...], float, bool],
    indices: list[Index],
    values: list[np.ndarray],
    window: Window,
    plane: int,
) -> np.ndarray:
    image, model = job.image(list(zip(indices, values, strict=True))), job.predictor.model
    places, gain, vars(image)["alpha_varies"] = decided
    scaling = model.encoding.scaling
    scaled = (
        ScaledImage(image, scaling, places, gain)
        if isinstance(scaling, Scaling)
        else Format1Image(image, scaling)
    )
    scene = Segmentation(scaled, model, Store(None), job.given, job.predictor.scale)
    scene.scales = job.scales
    return job.predictor.predict_window(scene, window, plane)
