"""DICOM images and series, read by pydicom."""

import io
from dataclasses import dataclass
from functools import partial
from typing import Any

import imagecodecs
import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.extras import import_format_library
from pottics_dask.images.appearance import Appearance
from pottics_dask.images.containers.damage import decoding
from pottics_dask.images.containers.entries import ImageEntry
from pottics_dask.images.containers.levels import FrameLevel, squeeze_axes
from pottics_dask.images.containers.ranges import ByteRanges
from pottics_dask.images.decoding import Decoding
from pottics_dask.images.lazy import LazyImage
from pottics_dask.images.units import in_si
from pottics_dask.io.source import Source

# Functions of imagecodecs for the transfer syntaxes of scanners that pydicom decodes only with a plugin.
_GREY_DECODERS = {
    **dict.fromkeys((f"1.2.840.10008.1.2.4.{number}" for number in (51, 57, 70)), "jpeg_decode"),
    **dict.fromkeys((f"1.2.840.10008.1.2.4.{number}" for number in (80, 81)), "jpegls_decode"),
}
_ELEMENT_HEADER_SIZE = 12  # the tag, type and length of encapsulated PixelData
_POSITION_DECIMALS = 2  # of millimetres
_SPACING_TOLERANCE = 0.02  # relative to the median distance between slices


@dataclass(frozen=True)
class _Frame:
    """`position` is in millimetres along the plane's normal. `source` is the file."""

    source: Source
    index: int
    count: int  # of the frames in the file
    instance_number: int
    position: float | None
    slope: float
    intercept: float


def read_entries(ranges: ByteRanges) -> list[ImageEntry]:
    """Return the one image that consists of this file and of the `companions` of its source."""
    header = _read_header(ranges)
    with decoding(ranges.source):
        series_id = _get_series_id(header)
    image = _open_series(ranges.source, header) if ranges.source.companions else None
    return [ImageEntry(lambda: image or _open_series(ranges.source, header), series_id=series_id)]


def _read_header(ranges: ByteRanges) -> Any:
    pydicom = import_format_library("pydicom", ranges.source)
    with decoding(ranges.source):
        return pydicom.dcmread(_open_stream(ranges), stop_before_pixels=True)


def _open_stream(ranges: ByteRanges) -> Any:
    stream: Any = ranges.file()
    getattr(stream, "raw", stream).name = ""  # pydicom requires the attribute
    return stream


def _get_series_id(header: Any) -> str:
    """Radiographs, photos and localisers share a series without forming a volume."""
    orientation = header.get("ImageOrientationPatient")
    if not (orientation and header.get("ImagePositionPatient") and header.get("SeriesInstanceUID")):
        return ""
    directions = (np.array(orientation, float).round(2) + 0.0).tolist()
    return f"{header.SeriesInstanceUID} {header.get('Rows')} {header.get('Columns')} {directions}"


def _get_frame_value(header: Any, frame_index: int, sequence_keyword: str, keyword: str) -> Any:
    """An enhanced file stores attributes in functional groups, for each frame or for all."""
    groups = (
        *header.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1],
        *header.get("SharedFunctionalGroupsSequence", []),
    )
    items = (item for group in groups for item in group.get(sequence_keyword, []))
    return next((item.get(keyword) for item in items if keyword in item), header.get(keyword))


def _list_frames(source: Source, header: Any) -> list[_Frame]:
    frames = []
    with decoding(source):
        frame_count = int(header.get("NumberOfFrames") or 1)
        for index in range(frame_count):
            get_value = partial(_get_frame_value, header, index)
            corner = get_value("PlanePositionSequence", "ImagePositionPatient")
            directions = get_value("PlaneOrientationSequence", "ImageOrientationPatient")
            position = None
            if corner and directions and (frame_count == 1 or "PerFrameFunctionalGroupsSequence" in header):
                position = float(
                    np.cross(*np.array(directions, float).reshape(2, 3)) @ np.array(corner, float)
                )
            slope = float(get_value("PixelValueTransformationSequence", "RescaleSlope") or 1)
            intercept = float(get_value("PixelValueTransformationSequence", "RescaleIntercept") or 0)
            frames.append(
                _Frame(
                    source,
                    index,
                    frame_count,
                    int(header.get("InstanceNumber") or 0),
                    position,
                    slope,
                    intercept,
                )
            )
    return frames


def _sort_frames(source: Source, frames: list[_Frame]) -> tuple[list[_Frame], int, float | None]:
    """Return the frames in the order T, Z, the number of slices, and their distance if it is uniform.

    Frames at one position are time points or echoes, in the order of their instance numbers.
    """
    frames = sorted(frames, key=lambda frame: (frame.instance_number, frame.index))
    positions = np.array([frame.position for frame in frames], float)
    if np.isnan(positions).any():
        return frames, len(frames), None
    order = np.argsort(positions, kind="stable")
    distances = np.diff(positions[order])
    slices = np.split(order, np.flatnonzero(distances.round(_POSITION_DECIMALS)) + 1)
    if len(counts := sorted({len(indices) for indices in slices})) > 1:
        raise InputError(
            f"{source}: its series has {counts[0]} images at some positions and {counts[-1]} at others. "
            "Remove duplicate files, or copy the missing ones."
        )
    steps = np.diff([positions[indices[0]] for indices in slices])
    is_uniform = steps.size and np.allclose(steps, np.median(steps), rtol=_SPACING_TOLERANCE, atol=0)
    ordered = [frames[index] for index in np.sort(slices, axis=1).T.ravel()]
    return ordered, len(slices), float(steps.mean()) if is_uniform else None


def _require_image(source: Source, header: Any) -> None:
    if "Rows" not in header or "TotalPixelMatrixColumns" in header:
        raise InputError(
            f"{source}: is a DICOM report, structure set or whole slide, which is not read. "
            "Convert a slide to OME-TIFF with Bio-Formats, and move other such files elsewhere."
        )


def _decode_frame(frame: _Frame) -> np.ndarray:
    """Return the stored numbers of `frame`. Only that frame is fetched from a multi-frame file."""
    pydicom = import_format_library("pydicom", frame.source)
    stream = _open_stream(ByteRanges(frame.source, whole=frame.count == 1))
    dataset = pydicom.dcmread(stream, stop_before_pixels=True)
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax in _GREY_DECODERS and dataset.SamplesPerPixel == 1:
        stream.seek(_ELEMENT_HEADER_SIZE, io.SEEK_CUR)
        data = pydicom.encaps.get_frame(stream, frame.index, number_of_frames=frame.count)
        values = getattr(imagecodecs, _GREY_DECODERS[syntax])(data)
        dtype = pydicom.pixels.utils.pixel_dtype(dataset)
        unused_bit_count = dataset.BitsAllocated - dataset.BitsStored
        return values.astype(dtype) << unused_bit_count >> unused_bit_count  # extends the sign
    stream.seek(0)
    try:
        # From a stream, pydicom reads neither deflated files nor those that misstate their encoding.
        return pydicom.pixels.pixel_array(
            stream if frame.count > 1 and not syntax.is_deflated else pydicom.dcmread(stream),
            index=frame.index,
        )
    except RuntimeError as error:  # no plugin has decoded it
        raise InputError(
            f"{frame.source}: is compressed as {syntax.name} and cannot be decoded. If it is not damaged, "
            "install a decoder: pip install python-gdcm"
        ) from error


def _open_series(source: Source, header: Any) -> LazyImage:
    _require_image(source, header)
    pixels = import_format_library("pydicom.pixels", source)
    frames = _list_frames(source, header)
    for companion in source.companions:
        frames += _list_frames(companion, _read_header(ByteRanges(companion)))
    frames, slice_count, slice_distance = _sort_frames(source, frames)
    is_palette = header.get("PhotometricInterpretation") == "PALETTE COLOR"
    # PET and some MR series have a slope for each slice, which a Decoding cannot express.
    has_uniform_rescale = len({(frame.slope, frame.intercept) for frame in frames}) == 1

    def read_frame(frame_index: int) -> np.ndarray:
        frame = frames[frame_index]
        with decoding(frame.source):
            values = _decode_frame(frame)
            if is_palette:
                return pixels.apply_color_lut(values, header)[..., :3]
            if header.get("ModalityLUTSequence"):
                return pixels.apply_modality_lut(values, header)
        return values if has_uniform_rescale else (values * frame.slope + frame.intercept).astype(np.float32)

    with decoding(source):
        first_frame = np.atleast_3d(read_frame(0))
        pixel_spacing = _get_frame_value(header, 0, "PixelMeasuresSequence", "PixelSpacing")
        steps = dict(zip("YX", pixel_spacing or header.get("ImagerPixelSpacing") or (), strict=False))
    spacing = {axis: in_si(step, "mm") for axis, step in (steps | {"Z": slice_distance}).items()}
    shape = len(frames) // slice_count, slice_count
    if "FrameTime" in header and frames[0].position is None:  # a cine loop
        shape, spacing["T"] = (len(frames), 1), in_si(header.FrameTime, "ms")
    rescale = (
        Decoding.from_coefficients(frames[0].slope, frames[0].intercept) if has_uniform_rescale else None
    )
    is_inverted = header.get("PhotometricInterpretation") == "MONOCHROME1"
    is_inverted = is_inverted and first_frame.dtype.kind == "u" and not rescale
    image = LazyImage(
        source,
        "dicom",
        [FrameLevel(source, (*shape, *first_frame.shape), first_frame.dtype, 2, read_frame)],
        "TZYXS",
        spacing={axis: step for axis, step in spacing.items() if step},
        appearance=Appearance(inverted=True, bits=header.get("BitsStored")) if is_inverted else Appearance(),
        decoding=rescale,
    )
    return squeeze_axes(image)
