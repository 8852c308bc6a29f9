"""Find vector files, and read the selected layers from a disk, a bucket or a zip archive."""

import posixpath
import shutil
import struct
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pottics_dask.data.layouts.vector.features import Layer
from pottics_dask.data.layouts.vector.geojson import is_geojson, read_geojson
from pottics_dask.data.layouts.vector.ogr import list_spatial_layers, parse_crs, read_features
from pottics_dask.data.problems import listed
from pottics_dask.errors import InputError
from pottics_dask.io.source import Source
from pottics_dask.io.text import expecting
from pottics_dask.io.tree import Tree, fold


class _BinaryFormat(NamedTuple):
    name: str
    signature: bytes
    required_sidecars: tuple[str, ...]
    optional_sidecars: tuple[str, ...]


_BINARY_FORMATS = {
    ".shp": _BinaryFormat("Shapefile", b"\0\0\x27\x0a", (".shx", ".dbf"), (".prj", ".cpg")),
    # The write-ahead log contains the latest edits while QGIS has the file open.
    ".gpkg": _BinaryFormat("GeoPackage", b"SQLite format 3\0", (), (".gpkg-wal",)),
}
SUFFIXES = (".geojson", *_BINARY_FORMATS)
FORMAT_NAMES = ("GeoJSON", *(binary_format.name for binary_format in _BINARY_FORMATS.values()))


class LayerChoiceError(InputError):
    """A file has several layers, and none was selected."""


@dataclass(frozen=True)
class LayerOptions:
    """The user's choice of the attribute that contains the class, and of the layers to read."""

    class_column: str | None = None
    layer_names: tuple[str, ...] = ()

    def selects(self, layer_name: str) -> bool:
        return not self.layer_names or fold(layer_name) in map(fold, self.layer_names)


DEFAULT_OPTIONS = LayerOptions()


class VectorFile(NamedTuple):
    """A vector file with its sidecars by suffix. `path` determines its image and its split."""

    path: str
    source: Source
    sidecars: dict[str, Source]
    archive: Source | None = None  # the zip that contains the file, unless that is the whole dataset

    @property
    def stem(self) -> str:
        return posixpath.basename(self.path).rpartition(".")[0]

    @property
    def binary_format(self) -> _BinaryFormat | None:
        return _BINARY_FORMATS.get(fold(posixpath.splitext(self.path)[1]))

    @property
    def format(self) -> str:
        return self.binary_format.name if self.binary_format else "GeoJSON"

    def list_sources(self) -> list[Source]:
        return [self.archive] if self.archive else [self.source, *self.sidecars.values()]


def is_layer_archive(archive: Tree) -> bool:
    """Return whether the zip `archive` contains Shapefiles or GeoPackages but no images."""
    return not archive.images and any(fold(path).endswith(tuple(_BINARY_FORMATS)) for path in archive.files)


def find_vector_files(tree: Tree, paths: Sequence[str]) -> list[VectorFile]:
    """Return the vector files among `paths`, and the Shapefiles and GeoPackages in zips among them."""
    files = []
    for path in paths:
        stem, suffix = posixpath.splitext(path)
        if binary_format := _BINARY_FORMATS.get(fold(suffix)):
            suffixes = (*binary_format.required_sidecars, *binary_format.optional_sidecars)
            sidecars = {key: tree.source(actual) for key in suffixes if (actual := tree.find(stem + key))}
            files.append(VectorFile(path, tree.source(path), sidecars))
        elif fold(suffix) == ".zip" and not tree.location.startswith("zip://"):
            files += _find_archived_files(tree.source(path), posixpath.dirname(path))
        elif is_geojson(tree.source(path), path):
            files.append(VectorFile(path, tree.source(path), {}))
    return files


def _find_archived_files(source: Source, directory: str) -> list[VectorFile]:
    with suppress(InputError):  # an unreadable zip need not contain labels
        archive = Tree.scan(f"zip://::{source.location}")
        paths = [path for path in archive.files if fold(path).endswith(tuple(_BINARY_FORMATS))]
        return [
            file._replace(path=posixpath.join(directory, file.path), archive=source)
            for file in find_vector_files(archive, paths)
        ]
    return []


def read_layers(file: VectorFile, options: LayerOptions) -> tuple[list[Layer], list[str]]:
    """Return the layers of `file` that `options` selects, and the names of all its layers."""
    if (binary_format := file.binary_format) is None:
        return [read_geojson(file.source, file.stem)] if options.selects(file.stem) else [], [file.stem]
    with tempfile.TemporaryDirectory() as directory, expecting(binary_format.name, file.source):
        path = _copy_to_directory(file, binary_format, Path(directory))
        if binary_format.name == "Shapefile":
            _verify_shapefile_sizes(path)
        names = list_spatial_layers(path)
        if not names:
            raise InputError(f"{file.source}: has no vector layer. Pass a file of polygons, lines or points.")
        if len(names) > 1 and not options.layer_names:
            raise LayerChoiceError(
                f"{file.source}: has {len(names)} layers ({listed(names, 20)}). Select those with the "
                "labels with --layer NAME (layer= in Python, 'layer' in a job file)."
            )
        layers = []
        for name in names:
            if options.selects(name) or (len(names) == 1 and options.selects(file.stem)):
                features, definition = read_features(path, name)
                if not definition and ".prj" in file.sidecars and file.sidecars[".prj"].head(64).strip():
                    raise ValueError("its .prj file defines no CRS")
                crs, title = parse_crs(definition, file.source), name if len(names) > 1 else file.stem
                layers.append(Layer(file.source, title, binary_format.name, features, crs))
    return layers, names if binary_format.name == "GeoPackage" else [file.stem]


def _verify_shapefile_sizes(path: Path) -> None:
    """Raise ValueError for a truncated file, from which GDAL reads null geometries without an error."""
    for suffix in (".shp", ".shx", ".dbf"):
        with path.with_suffix(suffix).open("rb") as file:
            header = file.read(32).ljust(32, b"\xff")
        if suffix == ".dbf":
            record_count, header_size, record_size = struct.unpack_from("<IHH", header, 4)
            expected_size = header_size + record_count * record_size
        else:
            expected_size = 2 * struct.unpack_from(">I", header, 24)[0]  # stored in 16-bit words
        if (size := path.with_suffix(suffix).stat().st_size) < expected_size:
            raise ValueError(f"its {suffix} file is truncated at {size:,} bytes")


def _copy_to_directory(file: VectorFile, binary_format: _BinaryFormat, directory: Path) -> Path:
    """Copy `file` and its sidecars, so that GDAL needs no credentials and writes nothing beside them."""
    if missing := [suffix for suffix in binary_format.required_sidecars if suffix not in file.sidecars]:
        raise InputError(
            f"{file.source}: its sidecar {file.stem}{missing[0]} is missing. Copy all files of the layer."
        )
    if file.source.head(len(binary_format.signature)) != binary_format.signature:
        raise ValueError("the file signature is wrong")
    main_suffix = fold(posixpath.splitext(file.path)[1])
    for suffix, source in {main_suffix: file.source, **file.sidecars}.items():
        with source.open() as original, (directory / f"_{suffix}").open("wb") as copy:
            shutil.copyfileobj(original, copy)
    return directory / f"_{main_suffix}"
