"""What the models in this folder were given besides `scene.png`, as functions of its RGB array."""

import numpy as np

INPUTS = {
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "uint16-12-bit": lambda image: image.astype(np.uint16) * 16,
    "float-0-1": lambda image: image.astype(np.float32) / 255,
    "float-0-255": lambda image: image.astype(np.float32),
    "grey": lambda image: image[..., 1].copy(),
}


def colour_probabilities(image):
    logits = (image - image.mean((0, 1))) / 64 @ (np.cos(np.outer([1, 2, 3], np.arange(7))))
    return np.exp(logits) / np.exp(logits).sum(2, keepdims=True)


def boxes(image):
    rows, columns = np.indices(image.shape[:2])
    return np.array([(rows // 30 == k // 3) & (columns // 40 >= k % 3) for k in range(9)])
