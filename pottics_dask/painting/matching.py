"""Assign the masks of a labels directory to the listed images, by the images' content."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from pottics_dask.data import Dataset, Source
from pottics_dask.data.image_identity import ImageIdentity, ImageProbe
from pottics_dask.data.layouts.painted import ImageRecord, has_changed
from pottics_dask.errors import InputError
from pottics_dask.io.tree import basename, stem
from pottics_dask.painting.brush import Cell, cell_window
from pottics_dask.painting.canvas import MaskShapeError, open_canvas
from pottics_dask.painting.directory import AnnotationDirectory

_MAX_SEARCH_COUNT = 64  # images that are hashed at the start only because their file size matches


class MaskMatcher:
    """Each mask is assigned to at most one image, and only to one with the content that it was painted on.

    The constructor checks the recorded paths and the probable new locations of moved images. `find_mask`
    checks any other image when it is opened. Neither saves the directory.

    Attributes
    ----------
    masks : dict of int to str
        The mask paths by image index.
    """

    def __init__(self, images: Dataset, directory: AnnotationDirectory) -> None:
        self._images, self._directory = images, directory
        self.masks: dict[int, str] = {}
        if directory.records:
            self._match_by_path()
            self._identify_unlisted_images()
            for index in self._list_candidates():
                self._match_by_content(index)

    def get_source(self, index: int) -> Source:
        """Return an image's source. Without axes of its own, it has those that its mask was painted with."""
        return self._make_source(index, self._directory.records.get(self.masks.get(index, "")))

    def find_mask(self, index: int) -> str | None:
        """Return the mask of the image's current content, or None. Raises InputError if it is unreadable."""
        if (mask := self.masks.get(index)) and not self._verify_mask(index, mask):
            del self.masks[index]
        if index not in self.masks:
            self._match_by_content(index)
        return self.masks.get(index)

    def find_related_mask(self, index: int) -> str | None:
        """Return an unassigned mask that only the user can attribute to the image.

        It was painted on previous content of the same path, or on a missing image of the same name whose
        content is not recorded.
        """
        if not (unassigned := self._list_unassigned()):
            return None
        address = self._directory.describe_source(self._images[index].image).address
        for mask, record in reversed(unassigned):
            has_same_name = _get_stem(record.files[0]) == _get_stem(address[0][0])
            if record.address == address or (not record.identity and has_same_name and self._is_lost(mask)):
                return mask
        return None

    def register_mask(self, index: int, mask: str, probe: ImageProbe, cells: Iterable[Cell]) -> None:
        """Record that `cells` of `mask` were painted on the image."""
        previous = self._directory.records.get(mask)
        identity = previous.identity if previous and previous.axes == probe.source.axes else None
        identity = identity or probe.compute_identity()
        with suppress(InputError, OSError):  # the strokes are saved even if the image has just been moved
            identity = _add_cells(probe, identity, cells)
        if previous and not isinstance(probe.source.location, str):  # its copy is named by its content
            record = replace(previous, axes=probe.source.axes, identity=identity)
        else:
            record = replace(self._directory.describe_source(probe.source), identity=identity)
        self._directory.attach(mask, record, probe.source)
        self.masks[index] = mask

    def _make_source(self, index: int, record: ImageRecord | None) -> Source:
        source = self._images[index].image
        return source.with_axes(source.axes or (record.axes if record else None))

    def _list_unassigned(self) -> list[tuple[str, ImageRecord]]:
        assigned = set(self.masks.values())
        return [(mask, record) for mask, record in self._directory.records.items() if mask not in assigned]

    def _is_lost(self, mask: str) -> bool:
        """Return whether the mask's image is known to be absent from its recorded path."""
        path = self._directory.records[mask].make_source(str(self._directory.path)).path
        return mask in self._directory.detached or bool(path and not path.exists())

    def _match_by_path(self) -> None:
        masks_by_address = defaultdict(list)
        for mask, record in self._directory.records.items():  # those of the manifest come first
            masks_by_address[record.address].append(mask)
        for index, sample in enumerate(self._images):
            address = self._directory.describe_source(sample.image).address
            for mask in masks_by_address.pop(address, ()):
                try:
                    is_match = self._verify_mask(index, mask, attach=index not in self.masks)
                except InputError:  # reported when the image is opened
                    is_match = mask not in self._directory.detached
                if is_match:
                    self.masks.setdefault(index, mask)

    def _verify_mask(self, index: int, mask: str, attach: bool = True) -> bool:
        """Return whether the image matches `mask`. Detach the mask if its path has other content."""
        directory, record = self._directory, self._directory.records[mask]
        probe = ImageProbe(self._make_source(index, record))
        is_at_path = directory.describe_source(probe.source).address == record.address
        if record.identity is None:
            identity = self._identify_image(probe, mask)
        else:
            identity = record.identity if probe.matches(record.identity, record.axes) else None
        if is_at_path and identity is None:
            directory.detached.add(mask)
        elif is_at_path and identity and attach:
            directory.records[mask] = _update_record(record, probe, identity)
            directory.detached.discard(mask)
        return identity is not None

    def _identify_image(self, probe: ImageProbe, mask: str) -> ImageIdentity | None:
        """Compute the identity for a mask that has none. Return None if the shapes differ."""
        try:
            canvas = open_canvas(self._directory.path / mask, probe.image, self._directory.classes)
        except MaskShapeError:
            return None
        return _add_cells(probe, probe.compute_identity(), canvas.painted)

    def _identify_unlisted_images(self) -> None:
        """Record the content of the manifest's other images too, before they can be moved."""
        for mask, record in self._list_unassigned():
            probe = ImageProbe(record.make_source(str(self._directory.path)))
            if record.identity is None and probe.source.path and not self._is_lost(mask):
                with suppress(InputError):
                    self._directory.records[mask] = replace(
                        record, identity=self._identify_image(probe, mask)
                    )

    def _list_candidates(self) -> Iterator[int]:
        """Yield the images whose name or file status suggests an unassigned mask."""
        records = [(mask, record) for mask, record in self._list_unassigned() if record.identity]
        lost = [record for mask, record in records if self._is_lost(mask)]
        lost_stems = {_get_stem(record.files[0]) for record in lost}
        lost_sizes = {record.identity.file_size for record in lost if record.identity}
        lost_times = {record.identity.file_time for record in lost if record.identity}
        copies = {(_get_stem(r.files[0]), r.identity.file_size) for _, r in records if r.identity}
        by_size: list[tuple[bool, int]] = []
        for index, sample in enumerate(self._images if records else ()):
            if index in self.masks:
                continue
            name = _get_stem(sample.image.file_name)
            if not sample.image.path:  # its status would cost a request
                yield from [index] * (name in lost_stems)
                continue
            status = ImageProbe(sample.image).status
            if name in lost_stems or (name, status.size) in copies:
                yield index
            elif status.size in lost_sizes:
                by_size.append((status.written not in lost_times, index))
        for _, index in sorted(by_size)[: len(lost) + _MAX_SEARCH_COUNT]:
            yield index

    def _match_by_content(self, index: int) -> None:
        get_probe = functools.cache(ImageProbe)
        name = _get_stem(self._images[index].image.file_name)
        # Identical images may have different masks, so that of the same name is preferred.
        for mask, record in sorted(self._list_unassigned(), key=lambda x: _get_stem(x[1].files[0]) != name):
            probe = get_probe(self._make_source(index, record))
            with suppress(InputError):
                if record.identity and probe.matches(record.identity, record.axes):
                    original = record.make_source(str(self._directory.path))
                    if self._is_lost(mask) or has_changed(original, record.identity):
                        moved = self._directory.describe_source(probe.source)
                        moved = _update_record(replace(moved, axes=record.axes), probe, record.identity)
                        self._directory.attach(mask, moved, probe.source)
                    self.masks[index] = mask
                    return


def _get_stem(path: str) -> str:
    return stem(basename(path))


def _add_cells(probe: ImageProbe, identity: ImageIdentity, cells: Iterable[Cell]) -> ImageIdentity:
    windows = ((cell[0], cell_window(cell, probe.image.shape)) for cell in sorted(cells))
    return probe.add_windows(identity, windows)


def _update_record(record: ImageRecord, probe: ImageProbe, identity: ImageIdentity) -> ImageRecord:
    return replace(record, axes=probe.source.axes, identity=probe.update_status(identity))
