"""Fingerprints of a painted model's training images, as `evaluate`, `retrain` and `suggest` compute them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pottics_dask.data import VOID, Sample, Source
from pottics_dask.data.labels.windows import Place, places_of
from pottics_dask.errors import InputError
from pottics_dask.images.crops import Whole
from pottics_dask.images.rasters import is_large, window_side
from pottics_dask.images.windows import overlap, within
from pottics_dask.painting.brush import Cell, cell_window, cells_in
from pottics_dask.painting.pages import Page, Pages
from pottics_dask.pipeline.model import Model, fingerprint
from pottics_dask.pipeline.suggestion import image_digest


def compute_fingerprints(pages: Pages, cells: Iterable[tuple[int, Cell]], model: Model) -> set[int]:
    """Return the fingerprints of the images, planes or windows that contain the painted `cells`.

    A dataset check cuts stacks into planes, and all images into windows if any image is large.
    """
    cells_by_page = defaultdict(set)
    for index, cell in cells:
        cells_by_page[index].add(cell)
    has_large_image, digests = False, set()
    for index in cells_by_page:
        with suppress(InputError):  # the image has been removed since
            has_large_image |= is_large(pages[index].image)
    for index, page_cells in cells_by_page.items():
        with suppress(InputError):
            sources = _list_sources(pages[index], page_cells, has_large_image)
            digests |= {image_digest(Sample("", source), model) for source in sources}
    return {fingerprint(digest) for digest in digests if digest}


def _list_sources(page: Page, cells: set[Cell], in_windows: bool) -> Iterator[Source]:
    image = page.image
    sides = {window_side(image)} if in_windows else set()
    if not is_large(image):
        sides.add(max(image.shape))
    parent = Whole.of(image, keep=True)
    for place in {place for side in sides for place in places_of(image, side)}:
        if any(
            _has_labels(page, cell, place) for cell in cells.intersection(cells_in(place.window, place.plane))
        ):
            yield parent.crop(place.window, place.plane)


def _has_labels(page: Page, cell: Cell, place: Place) -> bool:
    window = cell_window(cell, page.image.shape)
    return bool(page.canvas.read(cell)[within(overlap(window, place.window), window)].max() > VOID)
