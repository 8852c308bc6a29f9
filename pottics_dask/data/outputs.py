"""Masks, overlays and tables, as bytes, arrays or text."""

import codecs
import contextlib
import csv
import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pottics_dask.data.dataset import Sample
from pottics_dask.data.labels.encoding import BLACK, VOID, Encoding, Label, free_values
from pottics_dask.data.reading import read_labels
from pottics_dask.images.photos import read_image, working_image, working_labels

_TILE, _LINE, _COLUMNS, _MOST_TILES, _MOST_CLASSES = 240, 18, 6, 48, 120


def encode_mask(labels: np.ndarray, encoding: Encoding, *, nodata: bool = False) -> bytes:
    """A PNG of class indices in the user's own values and colours.

    It has a palette where the values fit one. Otherwise it is 16-bit grey, or RGB for classes without values.
    With `nodata`, the value of VOID is tagged as transparent, which GDAL reads as nodata.
    """
    *classes, void = mask_labels(encoding)
    if nodata or labels.min() == VOID:
        classes.append(void)  # where the index VOID finds it
    values = np.array([label.value for label in classes])
    colours = np.array([label.colour for label in classes], np.uint8)
    if values.max() < 256:
        palette = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 3, axis=1)
        palette[values] = colours
        image = Image.fromarray(values.astype(np.uint8)[labels])
        image.putpalette(palette.tobytes())
    elif all(label.value is not None for label in encoding.classes):
        image = Image.fromarray(values.astype(np.uint16)[labels])
    else:
        image = Image.fromarray(colours[labels])
    if nodata:
        image.info["transparency"] = void.colour if image.mode == "RGB" else void.value
    return _png(image, compress_type=zlib.Z_RLE)  # faster and smaller, as a mask is all runs


def mask_labels(encoding: Encoding) -> list[Label]:
    """The value and colour that masks give to each class, and last to VOID."""
    pairs = zip(encoding.values.tolist(), _mask_colours(encoding), strict=True)
    classes = [Label(value, colour) for value, colour in pairs]
    return [*classes, _void_label(encoding, classes)]


def _mask_colours(encoding: Encoding) -> Sequence[Any]:
    """Masks that were visible greys, such as 0 and 255, stay so."""
    values = encoding.values
    is_plain = all(label.colour is None for label in encoding.classes)
    if is_plain and values.max() < 256 and np.diff(np.sort(values)).min(initial=255) >= 32:
        return [(value,) * 3 for value in values.tolist()]
    return encoding.colours


def _void_label(encoding: Encoding, classes: list[Label]) -> Label:
    marks = [label for label in encoding.void if label.shade and label.value != VOID]
    void = marks[0] if marks else Label()
    spare = 255 if all(label.value != 255 for label in classes) else next(iter(free_values(classes)))
    is_free = void.value not in [label.value for label in classes]
    value = void.value if is_free and void.value is not None else spare
    colours = [
        void.colour or ((value,) * 3 if value < 256 else BLACK),
        *((grey,) * 3 for grey in range(128, 256)),
    ]
    taken = {label.colour for label in classes}
    return Label(value, next((colour for colour in colours if colour not in taken), colours[0]))


def _png(image: Image.Image, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", **options)
    return buffer.getvalue()


def overlay(image: np.ndarray, labels: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The image mixed half and half with the colours of its classes. Void pixels are left as they are."""
    mixed = (np.array([*encoding.colours, BLACK], np.uint8) >> 1)[labels]
    mixed += image >> 1
    np.copyto(mixed, image, where=(labels == VOID)[..., None])
    return mixed


def contact_sheet(samples: Sequence[Sample], encoding: Encoding) -> bytes:
    """A PNG with overlays of up to 48 evenly spread samples, and a legend."""
    labelled = [sample for sample in samples if sample.labels is not None]
    count = min(len(labelled), _MOST_TILES)
    legend = list(zip(encoding.names, encoding.colours, strict=True))[:_MOST_CLASSES]
    cell, top = _TILE + _LINE, _LINE * (1 - len(legend) // -_COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * cell, top - count // -_COLUMNS * cell), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for at, (name, colour) in enumerate(legend):
        x, y = at % _COLUMNS * cell + 4, at // _COLUMNS * _LINE + 4
        draw.rectangle((x, y, x + 12, y + 12), colour, "black")
        draw.text((x + _LINE, y), name[:34], "black", font)
    for at in range(count):
        sample = labelled[at * len(labelled) // count]
        x, y = at % _COLUMNS * cell + 4, top + at // _COLUMNS * cell
        image = working_image(read_image(sample.image, encoding.scaling), _TILE)
        labels = working_labels(read_labels(sample, encoding), _TILE)
        sheet.paste(Image.fromarray(overlay(image, labels, encoding)), (x, y + _LINE - 2))
        draw.text((x, y), sample.name[-36:], "black", font)
    return _png(sheet)


def csv_lines(rows: Iterable[Sequence[str | float | None]]) -> Iterator[bytes]:
    """A CSV with the byte-order mark that spreadsheets need. NaN or None is an empty cell."""
    yield codecs.BOM_UTF8
    for row in rows:
        csv.writer(line := io.StringIO()).writerow(map(_cell, row))
        # A file's name need not be Unicode.
        yield line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n"


def parse_csv_table(data: bytes) -> list[list[Any]]:
    """Invert `csv_lines`, for a table whose header and first column are text. An empty cell is None."""
    rows = list(csv.reader(io.StringIO(data.decode("utf-8-sig", errors="replace"), newline="")))
    header = [list(map(_unescape_formula, row)) for row in rows[:1]]
    return header + [[_unescape_formula(name), *map(_parse_cell, cells)] for name, *cells in rows[1:]]


def is_areas_csv(data: bytes) -> bool:
    """A CSV has no place for a stamp, so ours is known by its form. The classes may be another model's."""
    if not data.startswith(codecs.BOM_UTF8 + b"image,") or not re.search(rb"[^\r]\n\Z", data):
        return False
    headings, *rows = csv.reader(io.StringIO(data.decode(errors="replace"), newline=""))
    return headings[1:3] == ["plane", "unit"] or all(cell.isdigit() for row in rows for cell in row[1:])


def _cell(value: str | float | None) -> str | float:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, str):
        return "'" + value if _is_formula(value) else value
    return value if isinstance(value, int) else "" if value is None or math.isnan(value) else f"{value:.12g}"


def _is_formula(text: str) -> bool:
    return text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))


def _unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _parse_cell(text: str) -> str | float | None:
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return _unescape_formula(text) or None
