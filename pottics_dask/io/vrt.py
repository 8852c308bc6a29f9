"""GDAL's virtual rasters (VRT): the files that one names, and the elements that are not allowed in it."""

import os
import posixpath
import re
from dataclasses import dataclass
from xml.etree import ElementTree

from pottics_dask.errors import InputError
from pottics_dask.io.credentials import redact
from pottics_dask.io.source import Source, is_url

_MAX_XML_BYTES = 2**27
# GDAL compares the names of elements and attributes without case, and accepts either for any setting.
_PATH_NAMES = ("sourcefilename", "sourcedataset")
_FORBIDDEN_NAMES = (
    "pixelfunctioncode",
    "dempath",
    "geoloctransformer",
    "verticalshiftgrids",
    "processingsteps",
)
_METADATA_DOMAINS = ("", "rpc", "image_structure")  # others, such as OVERVIEWS, can name files
_VSI_SCHEMES = {"vsis3": "s3://", "vsigs": "gs://", "vsiaz": "az://", "vsicurl": ""}
_REMEDY = "Convert it with gdal_translate."


@dataclass(frozen=True)
class VrtReference:
    """An element that names `source`. GDAL reads a file that `is_raw` as bytes, without a driver."""

    element: ElementTree.Element
    source: Source
    is_raw: bool


def is_vrt(source: Source) -> bool:
    return re.split(r"::|\?pottics-", str(source.location))[0].lower().endswith(".vrt")


def parse_gdal_xml(source: Source) -> ElementTree.Element:
    """Parse a VRT or an .aux.xml file, without the metadata that could make GDAL open other files."""
    with source.open() as file:
        data = file.read(_MAX_XML_BYTES)
    try:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:  # GDAL writes names in the encoding that it received, undeclared
            text = data.decode("latin-1")
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{source}: is not valid XML ({error}). Copy or export it again.") from None
    for parent in list(root.iter()):
        parent.tag = parent.tag.rpartition("}")[2]
        for child in list(parent):
            is_metadata = child.tag.rpartition("}")[2].lower() == "metadata"
            if is_metadata and not set(_get_settings(child, "domain")) <= set(_METADATA_DOMAINS):
                parent.remove(child)
    return root


def parse_vrt(source: Source) -> tuple[ElementTree.Element, list[VrtReference]]:
    """Return the root element of a VRT and its references to files.

    Raises InputError if the VRT contains code, or names a file outside the disk or bucket that it is in.
    """
    root, references = parse_gdal_xml(source), []
    if root.tag != "VRTDataset":
        raise InputError(f"{source}: its root element is {root.tag}, but a VRT's is VRTDataset.")
    if any(child.tag.lower() == "group" for child in root):
        raise InputError(f"{source}: is a multidimensional VRT, which is not read. {_REMEDY}")
    for parent in root.iter():
        attribute_names = {name.lower() for name in parent.attrib}
        if forbidden := attribute_names.intersection(_FORBIDDEN_NAMES + _PATH_NAMES):
            raise InputError(f"{source}: a VRT with the attribute {min(forbidden)} is not read. {_REMEDY}")
        if set(_get_settings(parent, "pixelfunctionlanguage")) - {"c"}:
            raise InputError(f"{source}: has a pixel function in Python, which is not run. {_REMEDY}")
        if parent.tag.lower() == "openoptions" and b"root_path" in ElementTree.tostring(parent).lower():
            raise InputError(f"{source}: a VRT with the open option ROOT_PATH is not read. {_REMEDY}")
        for child in parent:
            if child.tag.lower() in _FORBIDDEN_NAMES:
                raise InputError(f"{source}: a VRT with the element {child.tag} is not read. {_REMEDY}")
            if child.tag.lower() in _PATH_NAMES:
                is_raw = parent.tag == "VRTRasterBand" and parent.get("subClass") == "VRTRawRasterBand"
                references.append(VrtReference(child, _resolve_path(source, child.text or ""), is_raw))
    return root, references


def _get_settings(element: ElementTree.Element, name: str) -> list[str]:
    """Return the lower-case values of the attributes and children of `element` that are called `name`."""
    pairs = [*element.attrib.items(), *((child.tag, child.text or "") for child in element)]
    return [value.strip().lower() for key, value in pairs if key.rpartition("}")[2].lower() == name]


def _resolve_path(vrt: Source, name: str) -> Source:
    """Resolve a relative `name` against the VRT's directory, which is the same on every worker."""
    name, location = name.strip(), str(vrt.location)
    if (match := re.fullmatch(r"/(vsi\w+)/(.*)", name)) and match[1] in _VSI_SCHEMES:
        name = _VSI_SCHEMES[match[1]] + match[2]
    is_plain_path = name and not re.match(r"/vsi|\w{2,}:|<|[\\/]{2}", name) and not is_url(name)
    if vrt.path and is_plain_path:
        return Source(os.path.normpath(vrt.path.parent / name.replace("\\", "/")))
    inner, separator, outer = location.partition("::")
    if not vrt.path and "::" not in name:
        scheme, _, path = inner.partition("://")
        host = "" if outer else path.partition("/")[0] + "/"  # an archive's members have no host
        origin = f"{scheme}://{host}"
        if is_plain_path and not name.startswith("/"):
            name = origin + posixpath.join(posixpath.dirname(path[len(host) :]), name.replace("\\", "/"))
        member = posixpath.normpath(name.removeprefix(origin))
        if name.startswith(origin) and not member.startswith(("../", "/")):
            return Source(origin + member + separator + outer)
    raise InputError(
        f"{vrt}: names the source {redact(name)[:200]!r}, but a VRT may only name files on its own disk, "
        "bucket or server. Put the VRT beside its sources, or convert it with gdal_translate."
    )
