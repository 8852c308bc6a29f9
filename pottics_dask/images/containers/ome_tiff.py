"""Which images of an OME-XML document are in a TIFF, and the images that span several files."""

import copy
import posixpath
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.images.containers.damage import damaged, decoding
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.containers.tiff_pages import PageLevel, open_tiff_file, require_valid_header
from pottics_dask.images.containers.xml_metadata import parse_xml
from pottics_dask.images.lazy import Level
from pottics_dask.io.source import Source, is_url

_MAX_OPEN_FILES = 64  # whose headers are kept


@dataclass(frozen=True)
class OmeImage:
    """An `Image` element, with the tifffile `series` that contains it, or else each `TiffData`'s file."""

    element: Element
    series: Any = None
    tiff_data_files: tuple[Source, ...] = ()

    @property
    def pixel_count(self) -> int:
        """The number of pixels in one plane."""
        pixels = self.element.findall("{*}Pixels")[0]
        return int(pixels.attrib["SizeX"]) * int(pixels.attrib["SizeY"])

    @property
    def name(self) -> str:
        """Micro-Manager names every position after the file, and stores the position's name separately."""
        stage_label, name = self.element.find("{*}StageLabel"), self.element.get("Name", "")
        return stage_label.get("Name", name) if stage_label is not None and "_MMStack" in name else name


class _Document:
    """An OME-XML document, indexed by the UUIDs of its files. The UUID "" stands for the file itself."""

    def __init__(self, xml: str | bytes | None) -> None:
        self.root = parse_xml(xml)
        self.images = self.root.findall("{*}Image")
        self.tiff_data_uuids = [
            [data.findtext("{*}UUID", "").strip() for data in image.iterfind("{*}Pixels/{*}TiffData")]
            for image in self.images
        ]
        self.image_indices = defaultdict(set)
        for index, uuids in enumerate(self.tiff_data_uuids):
            for uuid in uuids:
                self.image_indices[uuid].add(index)
        self.file_names = {
            (element.text or "").strip(): element.get("FileName", "")
            for element in self.root.iterfind(".//{*}TiffData/{*}UUID")
        }

    def find_uuid(self, source: Source, stated_uuid: str | None) -> str:
        """Return the UUID by which `source` is referenced. Micro-Manager does not state a file's own."""
        if stated_uuid in self.file_names:
            return stated_uuid
        name = posixpath.basename(source.file_name.partition("::")[0]).casefold()
        matches = (uuid for uuid, file_name in self.file_names.items() if file_name.casefold() == name)
        return next(iter(self.file_names) if len(self.file_names) == 1 else matches, "")


_parse_shared_document = lru_cache(1)(_Document)  # thousands of files can link to one


def read_ome_images(ranges: ByteRanges, tiff: Any) -> list[OmeImage]:
    """Return the images that have a plane in `tiff`. It is empty if the OME-XML describes none."""
    source, document = ranges.source, _Document(tiff.ome_metadata)
    stated_uuid = document.root.get("UUID")
    if (link := document.root.find("{*}BinaryOnly")) is not None:
        document = _parse_shared_document(_read_linked_metadata(source, link.get("MetadataFile", "")))
    own_uuids = {"", document.find_uuid(source, stated_uuid)}

    def resolve_file(uuid: str) -> Source:
        if uuid in own_uuids:
            return Source(source.location)
        return _resolve_relative_path(source, document.file_names[uuid])

    images: dict[int, OmeImage] = {}
    local_elements = {}
    for index in sorted({index for uuid in own_uuids for index in document.image_indices[uuid]}):
        uuids, element = document.tiff_data_uuids[index], document.images[index]
        if own_uuids.issuperset(uuids):
            local_elements[index] = element
        else:
            images[index] = OmeImage(element, tiff_data_files=tuple(map(resolve_file, uuids)))
    images |= _read_series(ranges, document.root, local_elements)
    return [images[index] for index in sorted(images)]


def _read_series(ranges: ByteRanges, root: Element, elements: dict[int, Element]) -> dict[int, OmeImage]:
    """Have tifffile read a document with only `elements`, each named by its index to identify its series."""
    if not elements:
        return {}
    document = Element(root.tag)
    document.extend(root.iterfind("{*}StructuredAnnotations"))
    for index, element in elements.items():
        ElementTree.SubElement(document, element.tag, Name=str(index)).extend(copy.deepcopy(element))
    for tiff_data in document.iterfind(".//{*}TiffData"):
        del tiff_data[:]  # its UUID, which is outdated in a renamed file
    tiff = open_tiff_file(ranges, omexml=ElementTree.tostring(document, "unicode"), is_mmstack=False)
    with decoding(ranges.source):
        series_by_index = {int(series.name): series for series in tiff.series if series.kind == "ome"}
    if series_by_index and (missing_count := len(elements) - len(series_by_index)):
        raise damaged(ranges.source, f"{missing_count} of its {len(elements)} images have no pixel data")
    return {index: OmeImage(elements[index], series) for index, series in series_by_index.items()}


def _read_linked_metadata(source: Source, relative_path: str) -> str | bytes | None:
    """Read the companion file or master TIFF that a `BinaryOnly` element names."""
    metadata_source = _resolve_relative_path(source, relative_path)
    try:
        ranges = ByteRanges(metadata_source)
    except InputError as error:
        raise InputError(f"{source}: its OME metadata is in another file. {error}") from None
    is_tiff = ranges.head.startswith((b"II", b"MM"))
    return open_tiff_file(ranges).ome_metadata if is_tiff else ranges.whole()


def _resolve_relative_path(source: Source, relative_path: str) -> Source:
    relative_path = relative_path.replace("\\", "/")
    if relative_path.startswith("/") or ":" in relative_path or ".." in relative_path.split("/"):
        relative_path = posixpath.basename(relative_path).replace(":", "_")
    location = str(source.location)
    inner, separator, outer = location.partition("::") if is_url(location) else (location, "", "")
    return Source(f"{inner.rpartition('/')[0]}/{relative_path.removeprefix('./')}{separator}{outer}")


class MultiFileImage:
    """The pages of an image that spans several files. A file is opened when one of its planes is read.

    tifffile reads such images only from a local disk, opens every file first, and fills missing ones with 0.
    """

    def __init__(self, source: Source, image: OmeImage) -> None:
        self._source, self._lock = source, threading.Lock()
        self._open_file = lru_cache(_MAX_OPEN_FILES)(_open_file)
        with decoding(source):
            [pixels] = image.element.findall("{*}Pixels")
            self._axes = pixels.attrib["DimensionOrder"][:1:-1]
            lengths = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in self._axes}
            if (channel := pixels.find("{*}Channel")) is not None:
                lengths["C"] //= int(channel.get("SamplesPerPixel", 1))
            self._shape = tuple(lengths.values())
            self._locations: dict[int, tuple[Source, int]] = {}
            for tiff_data, file in zip(pixels.iterfind("{*}TiffData"), image.tiff_data_files, strict=True):
                self._add_planes(tiff_data, file)
        self.keyframe = self._read_page(0, 0)[1]

    def _add_planes(self, tiff_data: Element, file: Source) -> None:
        position = [int(tiff_data.get(f"First{axis}", 0)) for axis in self._axes]
        first_plane, first_page = int(np.ravel_multi_index(position, self._shape)), tiff_data.get("IFD")
        plane_count = int(tiff_data.get("PlaneCount", tiff_data.get("NumPlanes", int(bool(first_page)))))
        for offset in range(plane_count or len(self._open_file(file)[1].pages)):
            self._locations[first_plane + offset] = file, int(first_page or 0) + offset

    def build_pyramid(self) -> tuple[list[Level], str]:
        """Return the levels, largest first, and their axes."""
        lengths = {axis: length for axis, length in zip(self._axes, self._shape, strict=True) if length > 1}
        levels: list[Level] = []
        for level in range(1 + len(self.keyframe.subifds or ())):
            keyframe = self._read_page(level, 0)[1]
            get_page = partial(self._read_matching_page, keyframe, level)
            levels.append(PageLevel(get_page, keyframe, (*lengths.values(), *keyframe.shape), len(lengths)))
        return levels, "".join(lengths) + self.keyframe.axes

    def _read_matching_page(self, keyframe: Any, level: int, plane: int) -> tuple[ByteRanges, Any]:
        ranges, page = self._read_page(level, plane)
        if (page.shaped, page.dtype) != (keyframe.shaped, keyframe.dtype):
            raise InputError(
                f"{ranges.source}: has a plane of {page.dtype} {page.shape}, but the first plane of "
                f"{self._source} is {keyframe.dtype} {keyframe.shape}. Export the image again."
            )
        return ranges, page

    def _read_page(self, level: int, plane: int) -> tuple[ByteRanges, Any]:
        if plane not in self._locations:
            raise damaged(self._source, f"its OME metadata lists no file for plane {plane + 1}")
        file, page_index = self._locations[plane]
        with self._lock:
            try:
                ranges, tiff = self._open_file(file)
            except InputError as error:
                raise InputError(f"{self._source}: part of this image is in another file. {error}") from None
            with decoding(file, f"page {page_index + 1}"):
                page = tiff.pages[page_index]
                page = page.pages[level - 1] if level else page
        require_valid_header(file, page)
        return ranges, page


def _open_file(source: Source) -> tuple[ByteRanges, Any]:
    ranges = ByteRanges(source)
    return ranges, open_tiff_file(ranges)
