"""OME-Zarr images that hold their masks themselves, in their labels/ group."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import assemble, split_of
from pottics_dask.data.problems import listed
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.images.containers.zarr_labels import ZarrLabels
from pottics_dask.io.source import Source, get_zarr_store, is_zarr, redact
from pottics_dask.io.tree import Tree, join


def read(tree: Tree) -> Dataset | None:
    groups = {path: _find_label_groups(tree.source(path)) for path in tree.images if is_zarr(path)}
    if not (names := sorted({name for by_name in groups.values() for name in by_name})):
        return None
    if len(names) > 1:
        stores = {get_zarr_store(tree.source(path).file_name) for path in groups}
        images = redact(join(tree.location, "**/*.zarr")) if len(stores) > 1 else min(stores)
        store, chain, archive = images.partition("::")
        masks = f"{store}/labels/{names[0]}{chain}{archive}"
        raise InputError(
            f"{tree}: its images hold several sets of labels ({listed(names)}). Choose one:\n"
            f"  pottics check {shlex.join(['--images', images, '--masks', masks])}"
        )
    samples = [
        Sample(path, tree.source(path), MaskFile(by_name[names[0]]) if by_name else None, split_of(path))
        for path, by_name in groups.items()
    ]
    return with_table(with_lists(assemble("OME-Zarr", samples), split_lists(tree)), tree)


def _get_image_groups(image: Source) -> list[str]:
    """Return the locations at which `image` may have labels/. bioformats2raw writes its image as 0/."""
    is_store = get_zarr_store(image.location) == image.location
    return [image.location, *[join(image.location, "0")] * is_store]


def _find_label_groups(image: Source) -> dict[str, Source]:
    for group in _get_image_groups(image):
        if names := _label_names(Source(join(group, "labels"))):
            return {name: ZarrLabels(join(group, f"labels/{name}")) for name in names}
    return {}


def find_labels_by_name(images: Iterable[Source], name: str) -> list[Source]:
    """Return the label group `name` of each of `images` that has one."""
    return [labels for image in images if (labels := _find_label_groups(image).get(name))]


def pair_embedded_labels(samples: Sequence[Sample], masks: Collection[Source]) -> list[Sample] | None:
    """Give each sample the mask inside its image. Return None unless all `masks` are inside such images."""
    wrapped = [mask for mask in map(ZarrLabels.wrap, masks) if isinstance(mask, ZarrLabels)]
    by_image = {mask.image.location: MaskFile(mask) for mask in wrapped}
    if len(by_image) < len(masks):
        return None
    labels = [next(filter(None, map(by_image.get, _get_image_groups(s.image))), None) for s in samples]
    if sum(map(bool, labels)) < len(masks):
        return None
    return [replace(sample, labels=mask) for sample, mask in zip(samples, labels, strict=True)]


def _label_names(group: Source) -> list[str]:
    from pottics_dask.images.containers.zarr import ome_attributes, open_node

    with suppress(InputError):  # it has no such group
        names = ome_attributes(open_node(group)).get("labels")
        return list(map(str, names)) if isinstance(names, list) else []
    return []
