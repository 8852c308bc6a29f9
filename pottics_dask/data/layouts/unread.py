"""Formats that are recognised but not read, each with the export to choose instead."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from pottics_dask.errors import InputError
from pottics_dask.io.text import peek
from pottics_dask.io.tree import Tree, fold

_SAMPLED = 10  # files of each type whose start is looked at


class Format(NamedTuple):
    name: str
    remedy: str
    path: str  # a pattern for the end of a file's path, in lower case
    content: str = ""  # and one for its first bytes

    def refusal(self, file: object) -> str:
        return f"{file}: is {self.name}, which is not read. {self.remedy}"


PANOPTIC = Format(
    "COCO panoptic",
    "Export COCO instances, or segmentation masks with one value for each class.",
    r"\.json",
    r'"(segments_info|isthing)"',
)
CVAT_VIDEO = Format("CVAT for video", "Export as 'CVAT for images 1.1'.", r"\.xml", r"<track\b")
_TO_MASKS = "and give the folders with --images and --masks."
_FORMATS = (
    PANOPTIC,
    PANOPTIC._replace(path=r"(^|/)panoptic_[^/]*\.json", content=""),
    Format(
        "the format of VIA, the VGG Image Annotator",
        "In VIA, choose Annotation > Export Annotations (COCO format).",
        r"\.(json|csv)",
        r"shape_attributes|_via_(settings|img_metadata)|file_attributes",
    ),
    Format(
        "Label Studio's own format",
        "Export polygons as COCO or YOLO with images, and brush labels as PNG.",
        r"\.(json|csv)",
        r'(polygon|brush|rectangle)labels"|"from_name"',
    ),
    Format(
        "Supervisely's own format",
        f"Export as COCO, or as masks {_TO_MASKS}",
        r"\.json",
        r'"(classTitle|geometryType)"',
    ),
    Format("Labelbox's own format", "Convert it to COCO.", r"\.(nd)?json", r'"(data_row|Labeled Data)"'),
    Format("V7's Darwin JSON", "Export as COCO.", r"\.json", r"darwin[-_]json|darwin\.v7labs"),
    Format(
        "Datumaro's own format",
        "Export as COCO, or as 'Segmentation mask'.",
        r"\.json",
        r'"dm_format_version"|"categories"\s*:\s*\{\s*"label"',
    ),
    Format(
        "a file of Cityscapes polygons",
        "Make the labelIds masks from them with the Cityscapes scripts.",
        r"\.json",
        r'"imgHeight"',
    ),
    Format(
        "Create ML's format",
        "Export as COCO.",
        r"\.json",
        r'(?s)"imagefilename"|"label".*"coordinates"\s*:\s*\{',
    ),
    Format(
        "the XML of ImageScope or ASAP",
        "Import it into QuPath, and export the objects as GeoJSON.",
        r"\.xml",
        r"<ASAP_Annotations|<Annotations\s+MicronsPerPixel|<Vertex\b",
    ),
    Format("the XML of MIT's LabelMe", "Export as COCO, or as masks.", r"\.xml", r"(?s)<polygon>.*<pt>"),
    CVAT_VIDEO,
    Format("a QuPath project", "In QuPath, choose File > Export objects as GeoJSON.", r"\.(qpproj|qpdata)"),
    Format(
        "a GIS layer in KML or FlatGeobuf",
        "In QGIS, choose Export > Save Features As, with the format GeoPackage.",
        r"\.(kml|kmz|fgb)",
    ),
    Format(
        "an ilastik project", "In ilastik, export its Labels beside the images, as HDF5 or TIFF.", r"\.ilp"
    ),
    Format("a Labkit labeling", f"Export the labeling as TIFF, {_TO_MASKS}", r"\.labeling"),
    Format(
        "Cellpose's pickled format", "In Cellpose, save the masks as PNG beside the images.", r"_seg\.npy"
    ),
    Format("a TFRecord", "Export as COCO, or as masks.", r"\.tfrecords?"),
)


def refusal(tree: Tree) -> str | None:
    """Why the labels in a folder are not read, if they are in a known format."""
    by_type = defaultdict(list)
    for path in tree.files:
        by_type[fold(path).rpartition(".")[2]].append(path)
    sampled = {path for paths in by_type.values() for path in paths[:: 1 + len(paths) // _SAMPLED]}
    starts: dict[str, str] = {}
    for known in _FORMATS:
        for path in sorted(sampled) if known.content else tree.files:
            if re.search(f"({known.path})$", fold(path)):
                if known.content and path not in starts:
                    with suppress(InputError):
                        starts[path] = peek(tree.source(path), 1 << 14)
                if re.search(known.content, starts.get(path, "")):
                    return known.refusal(tree.source(path))
    for path, start in starts.items():
        if not start.strip():
            return f"{tree.source(path)}: is empty. Export it again."
    return None
