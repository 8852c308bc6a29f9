import numpy as np
import pytest

from pottics_dask.data import VOID


@pytest.fixture
def named(folder):
    """Each usable image's labels as an array of class names, with "" for void."""

    def read(dataset=None, **options):
        encoding, masks = folder.labels(dataset, **options)
        return [np.where(mask == VOID, "", np.array(encoding.names)[mask]) for mask in masks]

    return read


@pytest.fixture
def painted():
    """The same for a 12 x 18 image, from boxes of a name, left, top, right and bottom."""

    def paint(*boxes, rest="background"):
        names = np.full((12, 18), rest, "U20")
        for name, left, top, right, bottom in boxes:
            names[top:bottom, left:right] = name
        return names

    return paint
