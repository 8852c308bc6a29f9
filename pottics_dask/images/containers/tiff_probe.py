"""Recognises a TIFF of one page from about 1 kB, at a tenth of the cost of parsing its series."""

import struct

from pottics_dask.io.source import Source

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_READ_SIZE = 1024
_ENTRY_SIZE = 12
_DESCRIPTION, _SUB_IFDS = 270, 330
_MIN_OME_XML_LENGTH = 200  # the required elements and attributes alone are longer


def is_single_page_tiff(source: Source) -> bool:
    """Return True for a classic TIFF of one page without OME-XML, which contains exactly one image.

    False means that the file must be parsed to find its images.
    """
    head = source.read_range(0, _READ_SIZE)
    if not (order := _BYTE_ORDERS.get(head[:4])):
        return False
    try:
        [offset] = struct.unpack_from(f"{order}I", head, 4)
        directory = head[offset:] if offset < _READ_SIZE // 4 else source.read_range(offset, _READ_SIZE)
        [entry_count] = struct.unpack_from(f"{order}H", directory)
        end = 2 + entry_count * _ENTRY_SIZE
        [next_offset] = struct.unpack_from(f"{order}I", directory, end)
    except struct.error:
        return False
    return not next_offset and not any(
        tag == _SUB_IFDS or (tag == _DESCRIPTION and count >= _MIN_OME_XML_LENGTH)
        for tag, _, count, _ in struct.iter_unpack(f"{order}HHII", directory[2:end])
    )
