"""Images with ImageJ ROIs: a RoiSet archive or .roi files for each image."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, Sample, role
from pottics_dask.data.labels.imagej_rois import RoiLabels, has_area, parse_class_name, read_rois
from pottics_dask.data.labels.tables import with_background
from pottics_dask.data.layouts.annotated import is_wrapped, split_in
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.matching import Match, Matcher, without_role
from pottics_dask.data.layouts.pairing import assemble, from_common_folder, split_of
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import starts_like
from pottics_dask.io.tree import Tree, fold, stem


def read_roi_sets(tree: Tree) -> Dataset | None:
    """Return the dataset of the images in `tree` that have ROI files, or None if there is no such file."""
    paths = [path for path in tree.files if _is_roi_file(tree, path)] if tree.images else []
    if not paths or (is_wrapped(tree) and all("/" in path for path in paths)):
        return None
    matcher, files, problems = Matcher(tree.images), defaultdict(list), []
    by_directory = defaultdict(list)
    for image in tree.images:
        by_directory[posixpath.dirname(image)].append(image)
    for path in paths:
        match = matcher.match(f"{stem(path[:-4])}.png")
        if not match.images and not parse_class_name(re.sub(r"\d", "x", posixpath.basename(path)[:-4])):
            match = Match(by_directory[posixpath.dirname(path)])  # RoiSet.zip beside a single image
        if len(match.images) == 1:
            files[match.images[0]].append((tree.source(path), _get_file_class(match)))
        else:
            cause = f"matches several images ({listed(match.images)})" if match.images else "has no image"
            message = f"{tree.source(path)}: {cause}. Name it after its image, as x_RoiSet.zip for x.tif."
            problems.append(DataProblem(f"{path} (labels)", "unpaired labels", message, split_of(path)))
    samples = [
        Sample(
            image,
            tree.source(image),
            RoiLabels(files[image][0][0], files=tuple(files[image])) if image in files else None,
            split_in(posixpath.dirname(image)),
        )
        for image in tree.images
    ]
    remarks = tuple(_report_rois_without_area(list(map(tree.source, paths))))
    dataset = assemble("ImageJ ROIs", from_common_folder(samples), problems, remarks=remarks)
    dataset = with_lists(with_table(dataset, tree), split_lists(tree))
    return replace(dataset, table=dataset.table and with_background(dataset.table, "background"))


def _is_roi_file(tree: Tree, path: str) -> bool:
    """An archive's first bytes contain the name of its first member."""
    if re.search(r"\.roi$|roi_?set[^/]*\.zip$", fold(path)):
        return True
    return fold(path).endswith(".zip") and starts_like(tree.source(path), r"(?is)^PK.*\.roi")


def _get_file_class(match: Match) -> str:
    """Return the word of the file's name or directory that is not the image's, as in x_nuclei.zip."""
    words = (parse_class_name(without_role(text)) for text in (match.rest, *reversed(match.folders)))
    return next((word for word in words if word and role(word) not in SPLIT_NAMES), "")


def _report_rois_without_area(sources: list[Source]) -> Iterator[DataProblem]:
    counts: Counter[Source] = Counter()
    for source in sources:
        with suppress(InputError):  # inspection reports an invalid file, and a missing package
            counts.update(source for roi in read_rois(source) if not has_area(roi))
    if counts:
        message = (
            f"{counts.total()} lines, points or overlays have no area and are left out, as in "
            f"{next(iter(counts))}. In ImageJ, Edit > Selection > Line to Area converts a line."
        )
        yield DataProblem(None, "shapes without area", message)
