"""Patch descriptors from a frozen vision transformer, in place of SIFT and colour."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image

from pottics_dask.config import Config
from pottics_dask.config.stages import StageSettings
from pottics_dask.errors import InputError
from pottics_dask.features import checkpoints, devices
from pottics_dask.features.descriptors import grid
from pottics_dask.features.protocol import Cache, Descriptors, Features, TrainingImages
from pottics_dask.features.vectors import PatchVectors, VectorShape

_PARTS = 2  # of a token, each quantised and normalised alone. Trained models depend on this number
_TOKENS_PER_PIXEL = 36 / 640  # along the longer side, for each pixel of the setting `size`
_EARLIER = 0.75  # of the depth, where a layer knows more of local shape than the last does
_MOST_TOKENS = 96  # along it; attention is quadratic in their number


@dataclass(frozen=True)
class Tokens:
    values: np.ndarray  # (rows, columns, length) float16, evenly over the image


@dataclass(frozen=True)
class BackboneSettings(StageSettings):
    backbone: str
    size: int
    step: int


@dataclass(frozen=True)
class BackboneTokens(Features):
    settings: BackboneSettings
    digest: str  # of the weights
    length: int  # of a token
    revision: str  # this and the next as in `Checkpoint`
    normalisation: Annotated[np.ndarray, 2, 3]
    earlier_layer: int | None = None  # whose tokens go before the last layer's
    precision: str | None = None  # "bfloat16" on hardware that has it, or None for float32 everywhere

    version = 1
    are_embeddings = True

    @classmethod
    def require(cls, config: Config) -> None:
        checkpoints.load(config.backbone)

    @classmethod
    def fit(cls, config: Config, images: TrainingImages) -> Self:
        return images.collect("backbone", cls._inspect, [BackboneSettings.of(config)])[0]

    @classmethod
    def _inspect(cls, settings: BackboneSettings) -> Self:
        found = checkpoints.load(settings.backbone)
        length, layers = 2 * found.network.config.hidden_size, found.network.config.num_hidden_layers
        is_fast = any(map(devices.has_bfloat16, ["cpu", *devices.visible().values()]))
        earlier, precision = round(_EARLIER * layers), "bfloat16" if is_fast else None
        return cls(settings, found.digest, length, found.revision, found.normalisation, earlier, precision)

    def describe(self, image: np.ndarray, cache: Cache) -> Descriptors:
        inputs = self.inputs(image)
        tokens = cache.cached("tokens", inputs, Tokens, lambda: self.tokens([image], devices.default())[0])
        return tuple(np.split(interpolate(tokens, image.shape, self.settings.step)[None], _PARTS, axis=2))

    def inputs(self, image: np.ndarray) -> tuple[Any, ...]:
        """All that decides an image's tokens. The weights count, and not the place that holds them."""
        return *self._network_key, image

    def tokens(self, images: Sequence[np.ndarray], device: str) -> list[Tokens]:
        """Every image is scaled to the same number of tokens along its longer side."""
        checkpoint = checkpoints.load(self.settings.backbone, self.revision)
        if self.digest != checkpoint.digest and self.digest != checkpoint.loaded_digest:
            raise InputError(
                f"The backbone {self.settings.backbone} has other weights than those that the model was "
                "trained on. Pass --backbone with a folder that holds those, or train again."
            )
        pixels = (self._pixels(image, checkpoint.network.config.patch_size) for image in images)
        run = functools.partial(self._run, checkpoint)
        batches = (list(alike) for _, alike in itertools.groupby(pixels, np.shape))
        return [tokens for batch in batches for tokens in devices.within_memory(run, batch, device)]

    def _pixels(self, image: np.ndarray, side: int) -> np.ndarray:
        along = min(max(self.settings.size * _TOKENS_PER_PIXEL, 8), _MOST_TOKENS)
        rows, columns = (max(1, round(along * n / max(image.shape[:2]))) for n in image.shape[:2])
        scaled = Image.fromarray(image).resize((columns * side, rows * side), Image.Resampling.BICUBIC)
        mean, deviation = self.normalisation
        return ((np.asarray(scaled, np.float32) / 255 - mean) / deviation).transpose(2, 0, 1)

    def _run(
        self, checkpoint: checkpoints.Checkpoint, batch: Sequence[np.ndarray], device: str
    ) -> list[Tokens]:
        import torch

        network = checkpoint.on(device, self.precision == "bfloat16" and devices.has_bfloat16(device))
        rows, columns = (n // network.config.patch_size for n in batch[0].shape[1:])
        with torch.inference_mode():
            pixels = torch.from_numpy(np.ascontiguousarray(batch)).to(device, network.dtype)
            found = network(pixels, output_hidden_states=bool(self.earlier_layer))
            states = found.last_hidden_state
            if self.earlier_layer:
                normalise = network.layernorm if hasattr(network, "layernorm") else network.norm  # DINOv3's
                states = torch.cat([normalise(found.hidden_states[self.earlier_layer]), states], 2)
        values = states[:, -rows * columns :].half().cpu().numpy()
        return [Tokens(own.reshape(rows, columns, -1)) for own in values]

    def encode(self, descriptors: Descriptors) -> PatchVectors:
        return PatchVectors.dense(descriptors)

    @property
    def shape(self) -> VectorShape:
        return VectorShape(_PARTS, 1, 1, self.length // _PARTS)

    @property
    def key(self) -> Any:
        return "backbone", *self._network_key, self.settings.step

    @property
    def _network_key(self) -> tuple[Any, ...]:
        layer, precision = self.earlier_layer, self.precision
        return self.version, self.digest, self.normalisation, self.settings.size, layer, precision


def interpolate(tokens: Tokens, shape: tuple[int, ...], step: int) -> np.ndarray:
    """The tokens at the grid points of an image of this shape, (points, length)."""
    down, across = (
        _bilinear(grid(length, step) * count / length - 0.5, count)
        for length, count in zip(shape, tokens.values.shape[:2], strict=False)
    )
    values = np.tensordot(down, across @ tokens.values.astype(np.float32), 1)
    return values.reshape(-1, values.shape[2])


def _bilinear(positions: np.ndarray, count: int) -> np.ndarray:
    distances = np.abs(positions.clip(0, count - 1)[:, None] - np.arange(count))
    return np.maximum(1 - distances, 0).astype(np.float32)
