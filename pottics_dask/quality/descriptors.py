"""Statistics of small patches: their brightness, sharpness, texture and colour.

Most are logarithms, so that a channel with no detail, or two equal channels, are far from any real image.
"""

import numpy as np

from pottics_dask.jit import kernel

PATCH_SIZE = 32

# A descriptor's columns. With several channels, three groups follow: each channel's mean less the
# brightness, its relative log contrast, and the log of its part that the next channel does not predict.
BRIGHTNESS, CONTRAST, MINIMUM, MAXIMUM = range(4)
SHARPNESS = slice(4, 7)  # log ratios of the detail at scales 1, 2 and 4 to that at twice the scale
TEXTURE = slice(7, 11)  # skewness of the values and of the detail at scales 1 and 2; sparsity of the detail
FIRST_CHANNEL_COLUMN = 11

_MIN_STD = 0.03  # in units of the training images' standard deviation
_MIN_DETAIL = 0.003


def count_columns(channel_count: int) -> int:
    return FIRST_CHANNEL_COLUMN + (3 * channel_count - 1) * (channel_count > 1)


def describe_patches(values: np.ndarray, channel_count: int, corners: np.ndarray) -> np.ndarray:
    """Compute the descriptors of square patches of `PATCH_SIZE` pixels.

    Parameters
    ----------
    values : float32 (h, w, inputs)
        Standardised values. Only the first `channel_count` inputs are read.
    channel_count : int
    corners : int (patches, 2)
        The top row and left column of each patch, which must be inside `values`.

    Returns
    -------
    float32 (patches, count_columns(channel_count))
    """
    if corners.size and (corners.min() < 0 or (corners + PATCH_SIZE > values.shape[:2]).any()):
        raise ValueError(f"corners must leave room for a patch in values of shape {values.shape}")
    descriptors = np.empty((len(corners), count_columns(channel_count)), np.float32)
    values, corners = np.ascontiguousarray(values, np.float32), np.ascontiguousarray(corners, np.int64)
    _describe_patches(values, min(channel_count, values.shape[2]), corners, descriptors)
    return descriptors


@kernel
def _describe_patches(values: np.ndarray, channel_count: int, corners: np.ndarray, out: np.ndarray) -> None:
    pixel_count = PATCH_SIZE * PATCH_SIZE
    planes = np.empty((channel_count, pixel_count), np.float32)
    grey, variances = np.empty(pixel_count, np.float32), np.empty(channel_count)
    means = np.empty(channel_count)
    for index in range(len(corners)):
        top, left, descriptor = corners[index, 0], corners[index, 1], out[index]
        grey[:] = 0
        for y in range(PATCH_SIZE):
            source = values[top + y, left : left + PATCH_SIZE]
            for channel in range(channel_count):
                row = planes[channel, y * PATCH_SIZE :]
                for x in range(PATCH_SIZE):
                    row[x] = source[x, channel]
        for channel in range(channel_count):
            plane, total = planes[channel], np.float32(0)
            for i in range(pixel_count):
                total += plane[i]
            mean, squares, weight = (
                total / np.float32(pixel_count),
                np.float32(0),
                np.float32(1 / channel_count),
            )
            for i in range(pixel_count):
                plane[i] -= mean
                squares += plane[i] * plane[i]
                grey[i] += weight * plane[i]
            means[channel], variances[channel] = mean, squares / pixel_count
        _describe_grey(grey, means.sum() / channel_count, descriptor)
        if channel_count > 1:
            _describe_colour(planes, means, variances, descriptor[FIRST_CHANNEL_COLUMN:])


@kernel
def _describe_grey(grey: np.ndarray, brightness: float, descriptor: np.ndarray) -> None:
    """`grey` is the flattened mean of the channels, less `brightness`. It is overwritten."""
    squares = cubes = minimum = maximum = np.float32(0)
    for i in range(len(grey)):
        squares += grey[i] * grey[i]
        cubes += grey[i] * grey[i] * grey[i]
    for i in range(len(grey)):
        minimum, maximum = min(minimum, grey[i]), max(maximum, grey[i])
    std = np.sqrt(squares / len(grey)) + _MIN_STD
    descriptor[BRIGHTNESS], descriptor[CONTRAST] = brightness, np.log(std)
    descriptor[MINIMUM], descriptor[MAXIMUM] = brightness + minimum, brightness + maximum
    descriptor[7] = np.arcsinh(cubes / len(grey) / std**3)
    finer_detail = 1.0
    for level in range(4):
        size = PATCH_SIZE >> level
        magnitudes = squares = cubes = np.float32(0)
        for y in range(size // 2):
            upper, lower, coarse = grey[2 * y * size :], grey[(2 * y + 1) * size :], grey[y * (size // 2) :]
            for x in range(size // 2):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                coarse[x] = mean = np.float32(0.25) * (a + b + c + d)
                a, b, c, d = a - mean, b - mean, c - mean, d - mean
                magnitudes += abs(a) + abs(b) + abs(c) + abs(d)
                squares += a * a + b * b + c * c + d * d
                cubes += a * a * a + b * b * b + c * c * c + d * d * d
        detail = np.sqrt(squares / size**2) + _MIN_DETAIL
        if level > 0:
            descriptor[3 + level] = np.log(finer_detail / detail)
        if level < 2:
            descriptor[8 + level] = np.arcsinh(cubes / size**2 / detail**3)
        if level == 0:
            descriptor[10] = np.log((magnitudes / size**2 + _MIN_DETAIL) / detail)
        finer_detail = detail


@kernel
def _describe_colour(planes: np.ndarray, means: np.ndarray, variances: np.ndarray, out: np.ndarray) -> None:
    channel_count, pixel_count = planes.shape
    brightness, mean_contrast = means.sum() / channel_count, 0.0
    for channel in range(channel_count):
        out[channel] = means[channel] - brightness
        out[channel_count + channel] = np.log(np.sqrt(variances[channel]) + _MIN_STD)
        mean_contrast += out[channel_count + channel] / channel_count
    for channel in range(channel_count):
        out[channel_count + channel] -= mean_contrast
    for channel in range(channel_count - 1):
        first, second, products = planes[channel], planes[channel + 1], np.float32(0)
        for i in range(pixel_count):
            products += first[i] * second[i]
        explained = (products / pixel_count) ** 2 / (variances[channel] * variances[channel + 1] + 1e-12)
        out[2 * channel_count + channel] = 0.5 * np.log(1.0001 - min(explained, 1.0))


def count_classes(labels: np.ndarray, boxes: np.ndarray, class_count: int) -> np.ndarray:
    """Count the pixels of each class in some boxes.

    Parameters
    ----------
    labels : int16 (h, w)
        Class indices below `class_count`, or -1 for void.
    boxes : int (boxes, 4)
        Top, left, bottom and right. They are clipped to `labels`.
    class_count : int

    Returns
    -------
    float32 (boxes, 1 + class_count)
        The first column counts void.
    """
    counts = np.zeros((len(boxes), 1 + class_count), np.float32)
    _count_classes(np.ascontiguousarray(labels, np.int16), np.maximum(boxes, 0, dtype=np.int64), counts)
    return counts


@kernel
def _count_classes(labels: np.ndarray, boxes: np.ndarray, counts: np.ndarray) -> None:
    for index in range(len(boxes)):
        for y in range(boxes[index, 0], min(boxes[index, 2], labels.shape[0])):
            for x in range(boxes[index, 1], min(boxes[index, 3], labels.shape[1])):
                counts[index, labels[y, x] + 1] += 1


def compute_confidences(scores: np.ndarray, inverse_temperature: float) -> np.ndarray:
    """Return the highest softmax probability of `inverse_temperature * scores`, (h, w, classes)."""
    return _compute_confidences(np.ascontiguousarray(scores, np.float32), np.float32(inverse_temperature))


@kernel
def _compute_confidences(scores: np.ndarray, inverse_temperature: np.float32) -> np.ndarray:
    height, width, class_count = scores.shape
    confidences = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            highest, total = scores[y, x, 0], np.float32(0)
            for k in range(1, class_count):
                highest = max(highest, scores[y, x, k])
            for k in range(class_count):
                total += np.exp(inverse_temperature * (scores[y, x, k] - highest))
            confidences[y, x] = 1 / total
    return confidences
