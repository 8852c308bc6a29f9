"""Run a backbone ahead of the other work, in batches, in one process for each GPU.

Its tokens go into the store, where the CPU workers find them. Any that are missing, they compute.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.execution.workers import Handle, Workers
from pottics_dask.features import Features, devices
from pottics_dask.features.backbone import BackboneTokens, Tokens
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Key, Store

_BATCH = 16  # images
_ROUND = 128  # images that are decoded before the GPUs take them

Opener = Callable[[Any], Segmentation]


def run_ahead(
    features: Features | None, items: Sequence[Any], opener: Opener, store: Store, workers: Workers
) -> None:
    """For the image that `opener` gives for each item. Without a backbone or a GPU, it does nothing."""
    if not (isinstance(features, BackboneTokens) and items and (owners := _owners(workers))):
        return
    shared = workers.share(opener), features, store
    for first in range(0, len(items), _ROUND):
        part = items[first : first + _ROUND]
        decoded = workers.map("decoding for the GPU", _lacking, part, *shared, crashed=lambda *_: None)
        images = sorted((image for image in decoded if image is not None), key=np.shape)
        batches = [images[at : at + _BATCH] for at in range(0, len(images), _BATCH)]
        # One task at a time for each, since Dask would move a waiting one to another worker.
        for at in range(0, len(batches), len(owners)):
            calls = zip(owners.items(), batches[at:], strict=False)
            workers.gather(
                [
                    workers.submit(_store_tokens, seat, gpu, workers.share(batch), features, store)
                    for (gpu, seat), batch in calls
                ]
            )


def _owners(workers: Workers) -> dict[str, Handle]:
    """For each GPU's id, a handle that draws tasks to one worker that sees it."""
    seats, owners = workers.spread(int, range(workers.slots())), dict[str, Handle]()
    for seat, gpus in zip(seats, workers.gather([workers.submit(_gpus, s) for s in seats]), strict=True):
        owners |= dict.fromkeys([gpu for gpu in gpus if gpu not in owners][:1], seat)
    return owners


def _gpus(_seat: int) -> list[str]:
    return list(devices.visible())


def _lacking(item: Any, opener: Opener, features: BackboneTokens, store: Store) -> np.ndarray | None:
    """The working image, unless it has tokens already or is cut into frames, which are not stored."""
    try:
        scene = opener(item)
        image = None if scene.scales.frames else scene.image
    except InputError:  # the image's own task reports it
        return None
    return None if image is None or store.holds(Key.of("tokens", *features.inputs(image))) else image


def _store_tokens(
    _seat: int, gpu: str, images: list[np.ndarray], features: BackboneTokens, store: Store
) -> None:
    if device := devices.visible().get(gpu):  # its worker may have been replaced
        for image, tokens in zip(images, features.tokens(images, device), strict=True):
            store.cached("tokens", features.inputs(image), Tokens, lambda: tokens)  # noqa: B023
