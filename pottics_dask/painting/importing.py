"""Copy a dataset's masks to the labels directory, for the user to correct. The originals are only read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pottics_dask.data import DEFAULT_SIZE, VOID, Encoding, Findings, Sample
from pottics_dask.data.checks import cutting
from pottics_dask.data.checks.surveys import meaning
from pottics_dask.data.checks.unannotated import get_empty_reading
from pottics_dask.data.labels.windows import Place, draw_windows
from pottics_dask.errors import InputError
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.workers import Threads
from pottics_dask.images.windows import overlap, within
from pottics_dask.painting.brush import Cell, cell_window, cells_in
from pottics_dask.painting.classes import ClassTable
from pottics_dask.painting.pages import Page, Pages
from pottics_dask.pipeline.checking import check, require_usable

# These prevent training, but not painting. An unreadable image is reported when it is shown.
_IGNORED_ERRORS = ("unusable image", "single class")


@dataclass(frozen=True)
class MaskImport:
    """The images whose masks are to be copied, by index, and the meaning of the masks' values."""

    findings: dict[int, Findings]
    encoding: Encoding

    @classmethod
    def from_pages(cls, pages: Pages) -> "MaskImport | None":
        """Check the masks, without writing. Return None if every image with a mask has strokes already."""
        indices, samples = [], []
        for index, sample in enumerate(pages.images):
            if sample.supervision == "mask":
                with suppress(InputError):
                    indices += [index] * (
                        not (index in pages.matcher.masks or pages.matcher.find_mask(index))
                    )
                samples.append(replace(sample, image=pages.matcher.get_source(index)))
        if not indices:
            return None
        workers, dataset = Threads(Progress(False)), pages.images.subset(samples)
        report, findings = check(dataset, DEFAULT_SIZE, workers, channels="")
        errors = [error for error in report.errors if error.kind not in _IGNORED_ERRORS]
        report = replace(report, errors=errors, encoding=meaning(dataset, findings, None))
        encoding = require_usable(report, False, workers)
        by_index = {index: findings[pages.images[index].name] for index in indices}
        return cls({index: entry for index, entry in by_index.items() if not entry.errors}, encoding)

    def copy_masks(self, pages: Pages, classes: ClassTable) -> None:
        """Write the masks. The directory lists them at its next `save`."""
        class_indices = dict(enumerate(map(classes.find_index, self.encoding.names)))
        for index, findings in self.findings.items():
            page = pages[index]
            sample = replace(pages.images[index], image=page.probe.source)
            assert sample.labels is not None
            places = self._list_labelled_windows(sample, findings, pages)
            for place, mask in zip(places, draw_windows(sample.labels, page.image, places), strict=True):
                table = [
                    class_indices.get(VOID if i is None else i, VOID)
                    for i in self.encoding.lookup(mask.labels)
                ]
                page.canvas.write(dict(_merge_window(page, place, np.array(table, np.int16)[mask.codes])))
            if places:
                pages.register_mask(page, page.canvas.painted)

    def _list_labelled_windows(self, sample: Sample, findings: Findings, pages: Pages) -> list[Place]:
        """Return one window for a small image. Otherwise omit what training treats as unlabelled."""
        assert findings.shape is not None
        if findings.planes == 1 and not findings.is_large:
            return [Place(0, 0, 0, *findings.shape)]
        scan = cutting.scan((sample, findings), "", findings.is_large, get_empty_reading(pages.images))
        return sorted(cutting.labelled_cells(scan.cells, self.encoding))


def _merge_window(page: Page, place: Place, labels: np.ndarray) -> Iterator[tuple[Cell, np.ndarray]]:
    """Yield the canvas cells that overlap `place`, with `labels` written into them."""
    for cell in cells_in(place.window, place.plane):
        window, values = cell_window(cell, page.image.shape), page.canvas.read(cell)
        intersection = overlap(window, place.window)
        values[within(intersection, window)] = labels[within(intersection, place.window)]
        yield cell, values
