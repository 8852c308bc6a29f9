"""The three learned models, and their file."""

import functools
import hashlib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from pottics_dask.proposals.network import Network

SHIPPED = Path(__file__).with_name("weights.npz")


@dataclass(frozen=True)
class Weights:
    """Everything that `propose` has learned."""

    boundary: Network  # is a border between superpixels an outline?
    merging: Network  # the same for the larger regions of the hierarchy
    ranker: Network  # how well does a segment match an object?

    def save(self, path: str | Path) -> None:
        """Write an .npz of plain arrays, named `<model>.<layer>`."""
        with Path(path).open("wb") as file:
            np.savez(file, **self._arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str | Path) -> "Weights":
        """Read what `save` wrote."""
        with np.load(path) as arrays:
            networks = [
                [arrays[name] for name in sorted(arrays) if name.startswith(f"{model.name}.")]
                for model in fields(cls)
            ]
        if not all(networks):
            raise ValueError(
                f"{path}: does not hold the weights of a boundary model, a merging model and a ranker"
            )
        return cls(*networks)

    def digest(self) -> str:
        """A short hash of the values."""
        return hashlib.sha256(b"".join(layer.tobytes() for layer in self._arrays().values())).hexdigest()[:12]

    def _arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{model}.{depth}": layer
            for model, network in vars(self).items()
            for depth, layer in enumerate(network)
        }


@functools.cache
def shipped_weights() -> Weights:
    """What jobs/train_proposals.py fitted on VOC 2007 trainval and drawn shapes."""
    return Weights.load(SHIPPED)
