"""An image at its working size, with its proposals."""

import functools
from typing import Any

import numpy as np

from pottics_dask import regions
from pottics_dask.config import Config
from pottics_dask.config.stages import PartitionSettings
from pottics_dask.crf import Partition
from pottics_dask.data import working_shape
from pottics_dask.images.format1 import Format1Image
from pottics_dask.images.photos import resized
from pottics_dask.images.rasters import require_flat
from pottics_dask.images.scaled import ScaledImage
from pottics_dask.pipeline.model import Proposer
from pottics_dask.pipeline.outside import OutsideInputs
from pottics_dask.proposals import Proposals, propose, version
from pottics_dask.store import Store, digest

_RANKED = 100  # segments stored at least, since any shorter ranking is the start of this one


def partition_key(config: Config, proposer: Proposer | None) -> Any:
    """All that decides `WorkingImage.proposals`, except the image and any outside proposals."""
    return version(proposer.weights if proposer else None), PartitionSettings.of(config)


class WorkingImage:
    """The stages of one image that need no classifier. Each runs when it is first needed."""

    def __init__(
        self,
        scaled: ScaledImage | Format1Image,
        config: Config,
        store: Store,
        given: OutsideInputs | None = None,
        proposer: Proposer | None = None,
    ) -> None:
        self.proposer = proposer
        self.scaled, self.config, self.store, self.given = scaled, config, store, given or OutsideInputs()
        self.shape = working_shape(scaled.image.shape, config.size)

    @functools.cached_property
    def full(self) -> np.ndarray:
        """The RGB composite at the image's own size."""
        require_flat(self.scaled.image)
        return self.scaled.rgb()

    @functools.cached_property
    def image(self) -> np.ndarray:
        return resized(self.full, self.shape)

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.image)

    @functools.cached_property
    def cpmc(self) -> Proposals:
        """The built-in superpixels, boundaries and ranked segments."""
        count, weights = max(self.config.segments, _RANKED), self.proposer.weights if self.proposer else None
        inputs = version(weights), self.digest, count
        return self.store.cached("proposals", inputs, Proposals, lambda: propose(self.image, count, weights))

    @functools.cached_property
    def proposals(self) -> Partition:
        """The segments that the CRF uses: the best of the built-in ones, or those given from outside."""
        settings = PartitionSettings.of(self.config)
        if self.given.proposals is not None:
            masks = self.given.masks(self.full, self.config.size, settings.segments)
            coarse = np.zeros(self.shape, int) if settings.only_intersections else self.cpmc.superpixels
            return Partition(*regions.refine(coarse, masks[masks.any((1, 2))]))
        superpixels, members = self.cpmc.superpixels, self.cpmc.members[: settings.segments]
        if settings.only_intersections:
            intersection, inside = regions.intersect(members)
            return Partition(intersection[superpixels], inside.T.copy())
        return Partition(superpixels, members)

    def enlarge(self, values: np.ndarray) -> np.ndarray:
        """Bring a map of whole numbers from the working size to the image's own."""
        return regions.enlarge(values, self.image, self.full)
