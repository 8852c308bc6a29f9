"""HTML from templates. It has no scripts, loads nothing, and escapes all text."""

import math
from typing import Any

import jinja2

from pottics_dask import __version__
from pottics_dask.display import charts, pictures

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pottics_dask.display"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(charts=charts, pictures=pictures, version=__version__, zip=zip)
_TEMPLATES.filters["percent"] = lambda share: "-" if math.isnan(share) else f"{100 * share:.1f}"


def render(template: str, **values: Any) -> str:
    """One of the files in templates/, by its name without `.html`."""
    page = _TEMPLATES.get_template(f"{template}.html").render(values)
    return page.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def fragment(template: str, **values: Any) -> str:
    """The same with its styles, for a notebook."""
    return render("fragment", body=f"{template}.html", **values)
