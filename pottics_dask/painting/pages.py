"""The images to paint on, each with its canvas."""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pottics_dask.data import Dataset, Encoding, Source, open_inputs
from pottics_dask.data.image_identity import ImageProbe
from pottics_dask.errors import InputError
from pottics_dask.images import LazyImage, ScaledImage, Scaling, open_image, open_scaled
from pottics_dask.images.scaled import open_for_scaling
from pottics_dask.painting.brush import Cell
from pottics_dask.painting.canvas import Canvas, mask_suffix, open_canvas
from pottics_dask.painting.directory import AnnotationDirectory
from pottics_dask.painting.matching import MaskMatcher
from pottics_dask.painting.scaling import SAMPLE_COUNT, SharedScaling

_OPEN_PAGE_COUNT = 4  # that are kept open, as a photo stays decoded


def list_images(
    images: Any, labels: Path, axes: str | None, join: Any, channel_names: Sequence[str]
) -> Dataset:
    """Return `paint`'s `images` as a dataset, without the masks of a `labels` directory among them.

    `join` and `channel_names` are as in `open_inputs`.
    """
    is_files = False
    if isinstance(images, Dataset):
        # Strokes have no splits, so test masks among them would be trained on.
        images = images.training() if any(sample.labels for sample in images) else images
    else:
        inputs = list(images) if isinstance(images, list | tuple) or hasattr(images, "__next__") else [images]
        is_files = all(isinstance(image, str | os.PathLike) for image in inputs)
        images = (
            open_inputs(inputs, join=join, channel_names=channel_names)
            if is_files
            else Dataset.from_arrays(inputs)
        )
    if join and not is_files:
        raise InputError("`join` applies to paths and URLs. For a dataset, pass it to open_dataset().")
    images = images.without(
        s for s in images if s.image.path and s.image.path.is_relative_to(labels / "masks")
    )
    for source in (sample.image for sample in images):
        if not isinstance(source.location, str | np.ndarray):
            raise InputError(
                f"{source}: a manifest cannot list a lazy array. Save it as TIFF or Zarr, and pass the path."
            )
    if not images:
        raise InputError("There is no image to paint on.")
    return images.with_axes(axes)


class Page:
    """One version of an image's content, and its strokes. `mask` is relative to the labels directory."""

    def __init__(
        self,
        index: int,
        probe: ImageProbe,
        image: LazyImage,
        mask: str,
        canvas: Canvas,
        scaling: SharedScaling,
    ) -> None:
        self.index, self.probe, self.image, self.mask, self.canvas = index, probe, image, mask, canvas
        self._scaling = scaling
        self._scaled: ScaledImage | None = None

    @property
    def scaled(self) -> ScaledImage:
        """The image as the network reads it. Raises InputError if its channels or values do not fit."""
        if self._scaled is None or self._scaled.scaling is not self._scaling.current:
            self._scaled = open_scaled(self.image, self._scaling.current)
        return self._scaled

    @cached_property
    def displayed(self) -> ScaledImage:
        """The image as the screen shows it."""
        return self._scaling.scale_for_display(self.image)


class Pages:
    """Opens the images by index. `on_mask_changed` is called with one that then gains or loses its mask."""

    def __init__(
        self, images: Dataset, directory: AnnotationDirectory, channels: str, fixed_scaling: Scaling | None
    ) -> None:
        self.images, self._directory = images, directory
        self.matcher = MaskMatcher(images, directory)
        indices = np.unique(np.linspace(0, len(images) - 1, SAMPLE_COUNT).astype(int)).tolist()
        self.scaling = SharedScaling(list(map(self.matcher.get_source, indices)), channels, fixed_scaling)
        self.on_mask_changed: Callable[[int], None] = lambda index: None
        # A page in use is not opened again: two canvases of one file would overwrite each other.
        self._open_pages = weakref.WeakValueDictionary[int, Page]()
        self._recent_pages = deque[Page](maxlen=_OPEN_PAGE_COUNT)
        self._file_versions: dict[int, list[tuple[int, ...]] | None] = {}
        self._new_masks: dict[tuple[int, str], str] = {}  # by image index and pixel digest
        self._lock = threading.RLock()

    def __getitem__(self, index: int) -> Page:
        with self._lock:
            page = self._open_pages.get(index) or self._open_page(index)
            if page in self._recent_pages:
                self._recent_pages.remove(page)
            self._recent_pages.append(page)
            return page

    def refresh_page(self, index: int) -> Page:
        """Return the page of the image's current content, which is a new one if its file has changed."""
        with self._lock:
            if _get_file_version(self.images[index].image) not in (None, self._file_versions.get(index)):
                self._open_pages.pop(index, None)
            return self[index]

    def write(self, page: Page, cells: Mapping[Cell, np.ndarray]) -> None:
        """Save `cells`. The mask is written first, so that the manifest never lists a missing file."""
        with self._lock:
            self._directory.require_access()
            page.canvas.write(cells)
            self.register_mask(page, cells)
            self._directory.save()

    def register_mask(self, page: Page, cells: Iterable[Cell]) -> None:
        """List the page's mask at the directory's next `save`."""
        self.matcher.register_mask(page.index, page.mask, page.probe, cells)

    def open_related_mask(self, page: Page) -> tuple[str, Canvas] | None:
        """Return the path and canvas of `MaskMatcher.find_related_mask`, if the page has no strokes."""
        with self._lock, suppress(InputError):  # it has another shape
            if not page.canvas.painted and (mask := self.matcher.find_related_mask(page.index)):
                return mask, self._open_canvas(mask, page.image)
        return None

    def detach_mask(self, mask: str) -> None:
        """Remove a mask from the manifest. Its file and its record are kept."""
        with self._lock:
            self._directory.detached.add(mask)
            self._directory.save()

    @property
    def encoding(self) -> Encoding:
        return self._directory.classes.encoding

    @property
    def pixel_size(self) -> float:
        """The first image's in metres, or 0."""
        with suppress(InputError):
            return math.sqrt(math.prod(self[0].image.pixel_size or (0,)))
        return 0.0

    def _open_page(self, index: int) -> Page:
        file_version = _get_file_version(self.images[index].image)
        previous_mask, mask = self.matcher.masks.get(index), self.matcher.find_mask(index)
        image = open_for_scaling(self.matcher.get_source(index), self.scaling.current)
        probe = ImageProbe(_add_inferred_axes(self.matcher.get_source(index), image), image)
        if mask != previous_mask:
            self.on_mask_changed(index)
            with suppress(InputError, OSError):  # viewing needs no write access
                self._directory.save()
        if mask is None:
            # The probe caches the digests now, as the file may be replaced before the first stroke.
            key = index, probe.compute_identity().pixel_digest
            if key not in self._new_masks or self._new_masks[key] in self._directory.records:
                self._new_masks[key] = self._directory.reserve_mask(
                    self.images[index].name, mask_suffix(image)
                )
            mask = self._new_masks[key]
        page = Page(index, probe, image, mask, self._open_canvas(mask, image), self.scaling)
        self._open_pages[index], self._file_versions[index] = page, file_version
        return page

    def _open_canvas(self, mask: str, image: LazyImage) -> Canvas:
        return open_canvas(self._directory.path / mask, image, self._directory.classes)


def _add_inferred_axes(source: Source, image: LazyImage) -> Source:
    """Name the axes that only the other images' channel count determined, which a later reader lacks."""
    with suppress(InputError):
        if source.axes or image.container == "photo" or open_image(source).axes == image.axes:
            return source
    return source.with_axes(image.axes.replace("S", "C"))


def _get_file_version(source: Source) -> list[tuple[int, ...]] | None:
    """Return what changes when a local file or directory is replaced. None if one is missing."""
    try:
        statuses = [file.path.stat() for file in source.files if file.path]
    except OSError:
        return None
    return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) for status in statuses]
