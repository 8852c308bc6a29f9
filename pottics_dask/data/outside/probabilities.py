"""Each pixel's class probabilities from any classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pottics_dask.data.labels.encoding import Encoding, name_key
from pottics_dask.data.outside.files import DENSE_CRF, file_type, load
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source

_TOTALS = (1, 100, 255, 65535)  # what a pixel's probabilities add up to, in the usual scales
_TOLERANCE = 0.05  # for rounding to 8 bits


def read_probabilities(source: Any, shape: tuple[int, ...], encoding: Encoding) -> np.ndarray:
    """The map in a file or array, for an image of `shape`: float32 (H, W, classes), summing to one.

    A smaller map of the image's aspect keeps its size.
    """
    source = Source.of(source)
    array, beside = load(source, ("probabilities",), ("names", "values"))
    if not array.size or not array.max() < np.inf:
        raise InputError(f"{source}: is empty, or holds NaN or infinity. Compute it again.")
    scores = _classes_last(source, array, shape[:2], len(encoding.classes))
    count = scores.shape[2]
    channels = _by_name(source, beside, count, encoding) if beside else _by_order(source, count, encoding)
    kept = np.ascontiguousarray(scores[..., channels], np.float32)
    if _is_distribution(scores):
        np.maximum(kept, 0, out=kept)
    else:
        kept *= _logit_sign(source, scores)
        np.maximum(kept, -1e30, out=kept)  # the logarithm of 0
        kept -= kept.max(2, keepdims=True)
        np.exp(kept, out=kept)
    kept[~kept.any(2)] = 1  # where the map allows none of these classes, it says nothing
    kept /= kept.sum(2, keepdims=True)
    return kept


def _classes_last(source: Source, array: np.ndarray, shape: tuple[int, ...], classes: int) -> np.ndarray:
    """The order of axes that fits best: by the image's size, the number of classes, and then the sums."""
    if array.ndim == 4 and len(array) == 1:  # a network's batch of one
        array = array[0]
    is_dense_crf = file_type(source) in DENSE_CRF
    orders = [(0, 1, 2), (1, 0, 2) if is_dense_crf else (1, 2, 0)] if array.ndim == 3 else []
    readings = [scores for scores in map(array.transpose, orders) if _fits(scores.shape, shape)]
    for is_better in (
        lambda scores: scores.shape[:2] == tuple(shape),
        lambda scores: scores.shape[2] == classes,
        _is_distribution,
    ):
        if len(readings) > 1:
            readings = list(filter(is_better, readings)) or readings
    if not readings:
        raise InputError(
            f"{source}: its shape is {array.shape}, but a map of its image and the {classes} classes has "
            f"the shape {(*shape, classes)}, or is smaller at that aspect. Check that they belong together."
        )
    if len(readings) > 1 and not is_dense_crf:
        raise InputError(
            f"{source}: in its shape {array.shape}, the classes could be the first axis or the last. "
            "Save it as probabilities that sum to 1, or at another size."
        )
    return readings[0]


def _fits(found: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether it is the image's size scaled down, each side rounded either way."""
    (rows, columns, _), (height, width) = found, shape
    return rows <= height and columns <= width and abs(rows * width - columns * height) < max(shape)


def _by_name(source: Source, beside: Mapping[str, np.ndarray], count: int, encoding: Encoding) -> list[int]:
    """The channel of each class, in a file that lists its own."""
    if any(len(column) != count for column in beside.values()):
        raise InputError(f"{source}: its names or values are not one for each of its {count} channels.")
    names, values = (beside.get(key, np.array([])).astype(str).tolist() for key in ("names", "values"))
    for spell in (str, name_key):
        if channels := _positions(list(map(spell, encoding.names)), list(map(spell, names))):
            return channels
    own = [label.value for label in encoding.classes]
    is_nameless = names in ([], values) or not any(label.name for label in encoding.classes)
    if is_nameless and (channels := _positions(own, beside.get("values", np.array([])).tolist())):
        return channels
    raise InputError(
        f"{source}: its classes ({listed(names or values)}) do not include all of the model's "
        f"({listed(encoding.names)}). Give them the same names."
    )


def _by_order(source: Source, count: int, encoding: Encoding) -> list[int]:
    """The channel of each class, where the file may also have those that the model left out."""
    if count == len(encoding.classes):
        return list(range(count))
    by_value = _positions([label.value for label in encoding.classes], range(count))
    by_table = _positions(encoding.names, encoding.declared) if count == len(encoding.declared) else []
    if len(readings := {tuple(by_value), tuple(by_table)} - {()}) == 1:
        return list(readings.pop())
    raise InputError(
        f"{source}: has {count} channels, and nothing says which are the model's {len(encoding.classes)} "
        f"classes ({listed(encoding.names)}). Save just those, in that order, or save an .npz with the "
        "arrays `probabilities` and `names`."
    )


def _positions(wanted: Sequence[Any], given: Sequence[Any]) -> list[int]:
    """The index in `given` of each of `wanted`. Empty if any is missing, or if either list has repeats."""
    places = {key: at for at, key in enumerate(given)}
    found = [places[key] for key in wanted if key in places]
    return found if len(set(found)) == len(wanted) and len(places) == len(given) else []


def _is_distribution(scores: np.ndarray) -> bool:
    """Pixels may be all zero, and a little negative after cubic resizing."""
    sums = scores.sum(2, dtype=np.float32)[scores.any(2)]
    low = float(scores.min())
    return bool(sums.size) and any(
        low > -total / 4 and np.abs(sums - total).max() < _TOLERANCE * total for total in _TOTALS
    )


def _logit_sign(source: Source, scores: np.ndarray) -> int:
    if scores.min() < 0:
        return 1
    if _is_distribution(np.exp(-scores.astype(np.float32))):  # energies, as CRF libraries take them
        return -1
    if file_type(source) in DENSE_CRF:  # which holds nothing but probabilities or boosting scores
        return 1
    raise InputError(
        f"{source}: its scores neither sum to 1 over the classes, as probabilities do, nor are any negative, "
        "as logits are. Normalise them."
    )
