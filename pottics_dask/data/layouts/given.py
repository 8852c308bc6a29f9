"""Any layout, opened from the folders or patterns of its images and masks."""

import fnmatch
import functools
import itertools
import operator
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pottics_dask.data.dataset import SPLIT_NAMES, Dataset, Sample, role
from pottics_dask.data.image_resolver import ImageResolver, select_label_paths
from pottics_dask.data.join_patterns import ImageFile
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts import vector
from pottics_dask.data.layouts.class_tables import TOOL_TABLES, shallow, with_table
from pottics_dask.data.layouts.ome_zarr import find_labels_by_name, pair_embedded_labels
from pottics_dask.data.layouts.pairing import assemble, pair_files
from pottics_dask.data.layouts.split_tables import with_split_notes, with_split_tables
from pottics_dask.data.splits import split_lists, with_lists
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source, is_url, is_zarr, redact
from pottics_dask.io.tree import Tree, fold, is_image, join


def read(
    images: Sequence[str],
    masks: Sequence[str],
    root: Tree | None,
    layers: vector.LayerOptions,
    resolver: ImageResolver,
) -> Dataset:
    """Relative paths start at `root` if they fit anything there, and otherwise at the working folder."""
    labels, mask_trees = _files("masks", masks, root, resolver)
    photos, image_trees = _files("images", images, root, resolver)
    taken = set(labels.values())
    photos = {path: source for path, source in photos.items() if source not in taken}
    photos = dict(resolver.resolve([ImageFile(*item) for item in photos.items()], select_label_paths(labels)))
    labels = dict(resolver.resolve([ImageFile(*item) for item in labels.items()]))
    if not photos:
        raise InputError("Every file of --images is also one of --masks. Give patterns that tell them apart.")
    if (dataset := vector.read_given(photos, labels, root, layers)) is not None:
        return with_split_notes(with_split_tables(dataset, root) if root else dataset)
    samples, problems = pair_files(photos, labels, redact(", ".join(images[:3])))
    if len(photos) == len(labels) == 1:  # whatever their names
        samples, problems = [replace(samples[0], labels=MaskFile(*labels.values()))], []
    if (embedded := pair_embedded_labels(samples, labels.values())) is not None:
        samples, problems = embedded, []
    dataset = assemble("folders", list(map(_with_split, samples)), problems)
    top = root.location if root else _common_folder([tree.location for tree in (*image_trees, *mask_trees)])
    if top is None:
        return with_split_notes(with_table(dataset, mask_trees[0]))
    here, above = root or shallow(top), shallow(join(top, ".."))
    lists = split_lists(shallow(join(top, "ImageSets/Segmentation"))) | split_lists(here)
    dataset = with_split_tables(with_lists(dataset, lists), here)
    unused = {split for split in lists if not dataset.splits[split]}  # their folders were not asked for
    dataset = replace(
        dataset,
        splits={split: names for split, names in dataset.splits.items() if names},
        problems=tuple(p for p in dataset.problems if p.kind != "list entry" or p.split not in unused),
    )
    # Tools keep their table above the folder of each part. Any other table there may be another set's.
    above = replace(above, files=tuple(name for name in above.files if name in TOOL_TABLES))
    return with_split_notes(with_table(dataset, mask_trees[0], here, above))


def _with_split(sample: Sample) -> Sample:
    splits = (fold(folder) for folder in sample.name.split("/")[:-1] if role(folder) in SPLIT_NAMES)
    return replace(sample, split=sample.split or next(splits, None))


def _files(
    option: str, patterns: Sequence[str], root: Tree | None, resolver: ImageResolver
) -> tuple[dict[str, Source], list[Tree]]:
    """The files by their paths, less the folders that every pattern spells out; and the listings."""
    found: dict[Source, str] = {}
    trees, fixed = [], []
    for pattern in patterns:
        places = [join(root.location, pattern)] if root else []
        for location in (*places, str(Source.of(pattern).location)):
            tree, paths = _expand(location, resolver)
            if paths:
                break
        else:
            raise InputError(f"--{option} {redact(pattern)}: fits no image file. Check the path.")
        found |= {tree.source(path): join(tree.location, path) for path in paths}
        trees.append(tree)
        fixed.append(Counter(_parts(location)))
    shared = functools.reduce(operator.and_, fixed)
    files: dict[str, Source] = {}
    for source, location in found.items():
        *folders, name = _parts(location)
        for folder in shared.elements():
            if folder in folders:
                folders.remove(folder)
        if files.setdefault("/".join([*folders, name]), source) != source:
            raise InputError(f"--{option}: another file has the same place as {source}. Give fewer folders.")
    return files, trees


def _parts(location: str) -> list[str]:
    return location.partition("::")[0].replace(os.sep, "/").rstrip("/").split("/")


def _rebuilt(location: str, parts: Sequence[str]) -> str:
    """The folder with these parts, in the same archive as `location` if that is in one."""
    folder = "/".join(parts) + "/" * (len(parts) == 1 or parts[-1] == "")
    return folder + "".join(location.partition("::")[1:])


def _expand(location: str, resolver: ImageResolver) -> tuple[Tree, list[str]]:
    """The listing of the folder above the first wildcard, and the files in it that the pattern takes."""
    parts, path = _parts(location), Source(location).path
    wild = [at for at, part in enumerate(parts) if re.search(r"[*[]" if is_url(location) else r"[*?[]", part)]
    end = next((at + 1 for at, part in enumerate(parts) if is_zarr(part)), len(parts))
    if inner := "/".join(parts[end:]):
        tree, folders = _expand(_rebuilt(location, parts[:end]), resolver)
        return tree, [path for store in folders for path in _find_in_store(tree, store, inner, resolver)]
    is_one = is_image(parts[-1]) or fold(parts[-1]).endswith((".npy", ".zip", *vector.SUFFIXES))
    if (path.is_file() or (is_one and path.is_dir() and is_zarr(location))) if path else is_one and not wild:
        return Tree(_rebuilt(location, parts[:-1]), (parts[-1],)), [parts[-1]]
    start = len(parts) if not wild or (path and path.is_dir()) else wild[0]
    base = _rebuilt(location, parts[:start])
    tree = Tree.scan(base) if is_url(base) or os.path.isdir(base) else Tree(base, ())  # noqa: PTH112
    for folder, message in tree.unreadable.items():
        if _fits(folder.split("/"), parts[start:]):
            raise InputError(message)
    taken = tuple(file for file in tree.files if _fits(file.split("/"), parts[start:]))
    if not taken and wild:  # the pattern may name the images inside files, as x_raw.h5 does
        tree = resolver.resolve_tree(tree)
        taken = tuple(file for file in tree.files if _fits(file.split("/"), parts[start:]))
    images = [*tree.select(taken).images, *resolver.find_unmarked_dicom(tree.select(taken))]
    return tree, images or [file for file in taken if fold(file).endswith((".zip", *vector.SUFFIXES))]


def _find_in_store(tree: Tree, store: str, group: str, resolver: ImageResolver) -> list[str]:
    """Return the path of `group` in the Zarr `store`. labels/NAME stands for those of all its images."""
    if group.startswith("labels/"):
        images = (image.source for image in resolver.split([ImageFile(store, tree.source(store))]))
        root = tree.source(store).location.partition("::")[0]
        if labels := find_labels_by_name(images, group.removeprefix("labels/")):
            return [store + mask.location.partition("::")[0].removeprefix(root) for mask in labels]
    path = tree.source(f"{store}/{group}").path
    return [f"{store}/{group}"] if not path or path.exists() else []


def _fits(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern fits the file or a folder above it. `**` stands for any number of folders."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _fits(path, pattern[1:]) or _fits(path[1:], pattern)
    is_fit = path[0] == pattern[0] or fnmatch.fnmatchcase(fold(path[0]), fold(pattern[0]))
    return is_fit and _fits(path[1:], pattern[1:])


def _common_folder(locations: Sequence[str]) -> str | None:
    columns = zip(*map(_parts, locations), strict=False)
    parts = [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]
    return _rebuilt(locations[0], parts) if any(parts[1:]) or "::" in locations[0] else None
