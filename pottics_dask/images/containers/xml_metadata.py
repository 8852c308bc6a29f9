"""Parsing the XML metadata of image files."""

from typing import Any
from xml.etree import ElementTree


def parse_xml(text: Any) -> ElementTree.Element:
    """Return the root of `text`, or an empty element if it is invalid: the pixels are usable without it."""
    try:
        return ElementTree.fromstring(text or "")
    except (ElementTree.ParseError, ValueError, TypeError, LookupError):
        return ElementTree.Element("invalid")
