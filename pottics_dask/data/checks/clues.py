"""What an image shows about its mask: whether the labels are strokes, numbered objects or classes."""

from dataclasses import dataclass

import numpy as np

from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.encoding import Label
from pottics_dask.data.labels.placement import draw_labels
from pottics_dask.images import open_image
from pottics_dask.images.photos import resample
from pottics_dask.images.rasters import Header

_SIDE = 512  # larger images are shrunk by a whole factor
_LEAST_SIDE = 32
_REACH = 5  # pixels between those that are compared across an outline
_MOST_LABELS = 64  # whose outlines are measured


@dataclass(frozen=True)
class Clues:
    """`ground` indexes the commonest of the mask's `labels`. The other tuples have an entry for each."""

    labels: tuple[Label, ...]
    ground: int
    is_plain: bool  # the image is flat or pure noise, so it tells nothing
    pieces: tuple[int, ...]  # connected regions
    outlines: tuple[int, ...]  # pairs of pixels compared across the label's outline with the ground
    contrasts: tuple[float, ...]  # their difference, over that of the next pair outside; 1 is no edge at all
    are_alike: bool  # the other labels look more like each other than like the ground


def gather_clues(sample: Sample) -> Clues | None:
    """Decode the sample again. None if it is too small to tell anything."""
    from skimage.measure import label

    image = open_image(sample.image)
    if sample.labels is None or min(image.shape) < _LEAST_SIDE:
        return None
    mask = draw_labels(sample.labels, Header.of(image))
    step = min(-(-max(image.shape) // _SIDE), min(image.shape) // _LEAST_SIDE)
    values, valid = image.pixels(scale=1 / step)
    if valid is not None and valid.any():  # nodata would be the strongest edge of all
        values = np.where(valid[..., None], values, np.median(values[valid], axis=0))
    looks = _looks(values)
    codes = resample(mask.codes, looks.shape[:2])
    count = len(mask.labels)
    ground = int(np.argmax(mask.counts))
    regions = label(codes, background=-1)
    owners = np.zeros(regions.max() + 1, np.intp)
    owners[regions] = codes
    areas = np.bincount(regions.ravel())
    is_large = 10 * areas > np.bincount(owners, areas)[owners]  # a stray pixel is no second piece
    large, every = (np.bincount(owners[1:], chosen, count) for chosen in (is_large[1:], None))
    main = np.bincount(owners, areas * is_large, count) > 0.9 * np.bincount(owners, areas, count)
    outlines, contrasts = _outlines(looks, codes, ground, count)
    return Clues(
        mask.labels,
        ground,
        _is_plain(looks),
        tuple(np.where(main, large, every).astype(int).tolist()),
        outlines,
        contrasts,
        _are_alike(looks, codes, ground),
    )


def _looks(pixels: np.ndarray) -> np.ndarray:
    """Each channel, and the roughness of them all, averaged over 3 x 3 pixels and scaled to a spread of 1."""
    from scipy.ndimage import uniform_filter

    values = np.nan_to_num(pixels[..., :: -(-pixels.shape[2] // 8)].astype(np.float32), posinf=0, neginf=0)
    values /= np.maximum(values.std((0, 1)), 1e-12)
    smooth = uniform_filter(values, (3, 3, 1))
    roughness = uniform_filter(np.abs(values - smooth).mean(2, keepdims=True), (3, 3, 1))
    looks = np.concatenate([smooth, roughness], axis=2)
    return looks / np.maximum(looks.std((0, 1)), 1e-6)


def _is_plain(looks: np.ndarray) -> bool:
    """Whether pixels a few steps apart are as unlike as any two. For independent ones the ratio is 2."""
    near = ((looks[3:] - looks[:-3]) ** 2).mean((0, 1))
    return bool((near >= 1.6 * looks.var((0, 1)) - 1e-6).all())


def _outlines(
    looks: np.ndarray, codes: np.ndarray, ground: int, count: int
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Compares a label's pixel with the ground beside it, and that with the ground one step further on."""
    pairs, across, beyond = np.zeros((3, count))
    for turns in range(4 if count <= _MOST_LABELS else 0):
        labels, values = np.rot90(codes, turns), np.rot90(looks, turns)
        inner, middle, outer = (slice(at * _REACH, (at - 2) * _REACH or None) for at in range(3))
        where = np.nonzero((labels[inner] != ground) & (labels[middle] == ground) & (labels[outer] == ground))
        own, (first, second, third) = labels[inner][where], (values[s][where] for s in (inner, middle, outer))
        pairs += np.bincount(own, minlength=count)
        across += np.bincount(own, np.linalg.norm(first - second, axis=1), count)
        beyond += np.bincount(own, np.linalg.norm(second - third, axis=1), count)
    floor = 1e-3 * pairs + 1e-9
    return tuple(pairs.astype(int).tolist()), tuple(((across + floor) / (beyond + floor)).tolist())


def _are_alike(looks: np.ndarray, codes: np.ndarray, ground: int) -> bool:
    sizes = np.bincount(codes.ravel(), minlength=ground + 1)
    sums = [np.bincount(codes.ravel(), look.ravel(), len(sizes)) for look in np.moveaxis(looks, 2, 0)]
    means = np.transpose(sums) / np.maximum(sizes, 1)[:, None]
    others = means[(sizes > 0) & (np.arange(len(sizes)) != ground)]
    if len(others) < 2:
        return True
    centre = np.median(others, axis=0)
    return bool(
        3 * np.median(np.linalg.norm(others - centre, axis=1)) < np.linalg.norm(centre - means[ground])
    )
