"""Units of length and time, as TIFF, ImageJ and OME spell them."""

import math
from typing import Any

_SPELLINGS = {
    1e-12: "pm picometer",
    1e-10: "å angstrom",
    1e-9: "nm nanometer ns nanosecond",
    1e-6: "um \u00b5m \u03bcm \\u00b5m micron micrometer us \u00b5s microsecond",
    1e-3: "mm millimeter ms msec millisecond",
    1e-2: "cm centimeter",
    0.0254: "in inch inches",
    1.0: "m meter s sec second",
    60.0: "min minute",
    1e3: "km kilometer",
    3600.0: "h hr hour",
}
_FACTORS = {name: factor for factor, names in _SPELLINGS.items() for name in names.split()}


def in_si(value: Any, unit: Any) -> float | None:
    """A step in metres or seconds. None unless it is a positive number of a known unit."""
    name = str(unit).lower().replace("metre", "meter")
    factor = _FACTORS.get(name) or _FACTORS.get(name.removesuffix("s"))
    try:
        return float(value) * factor if factor and 0 < float(value) < math.inf else None
    except (TypeError, ValueError):
        return None
