"""Paint strokes in a notebook, and watch the pixel network learn from them."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pottics_dask.errors import InputError

if TYPE_CHECKING:
    from pottics_dask.painting.widget import Painter
    from pottics_dask.segmenter import Segmenter


def paint(
    images: Any,
    labels: str | os.PathLike[str] = "labels",
    classes: Sequence[str] = (),
    *,
    model: "Segmenter | str | os.PathLike[str] | None" = None,
    scale: float | None = None,
    channels: str | Sequence[int | str] = "",
    axes: str | None = None,
    join: str | Sequence[str] | None = None,
) -> "Painter":
    """A notebook widget to paint on images. It needs the extra `paint`. See docs/painting.md.

    Parameters
    ----------
    images : path, URL, array, Dataset, or a list of paths or arrays
        Images or directories of them. A Dataset's training masks are copied to `labels`, to start from.
    labels : path
        The directory in which strokes are saved, as a dataset. Strokes that are there are shown again.
    classes : list of str
        The names to start with. They are added to those that `labels` has.
    model : Segmenter or path, optional
        A model with a pixel network, to start from. It is not changed.
    scale : float, optional
        The network's pixels for each of an image's, along a side. Give 0.5 or 0.25 for large objects.
        By default 1, or the model's.
    channels : str or list, optional
        The channels to learn from, as in `Segmenter`.
    axes : str, optional
        As in `open_dataset`. They are stored with the strokes.
    join : str or list of str, optional
        A pattern for the files that form one image, as in `open_dataset`. Only for paths and URLs.

    Returns
    -------
    Painter
        The widget. Its `model` is the `Segmenter` whose prediction it shows.
    """
    from pottics_dask.painting.session import Session

    try:
        from pottics_dask.painting.widget import Painter
    except ModuleNotFoundError as error:
        raise InputError(f'paint() needs {error.name}. Install the extra: pip install ".[paint]"') from None
    return Painter(
        Session(images, labels, classes, model=model, scale=scale, channels=channels, axes=axes, join=join)
    )
