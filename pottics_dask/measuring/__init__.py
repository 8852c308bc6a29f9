"""Number, measure and outline the connected objects of a mask, which is read a window at a time."""

from pottics_dask.measuring.numbering import Numbering, Reader
from pottics_dask.measuring.objects import bordered_objects, connected_objects
from pottics_dask.measuring.outlines import outlines
from pottics_dask.measuring.properties import Properties, measure

__all__ = [
    "Numbering",
    "Properties",
    "Reader",
    "bordered_objects",
    "connected_objects",
    "measure",
    "outlines",
]
