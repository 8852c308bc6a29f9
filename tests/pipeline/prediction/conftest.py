import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pottics_dask import Segmenter
from pottics_dask.pipeline import segmentation
from pottics_dask.pipeline.prediction import forms


@pytest.fixture
def create_segmenter(with_network, tmp_path, monkeypatch):
    """Return a factory of untrained networks. Each `scale` gives other masks; `renamed` replaces class 1."""
    monkeypatch.chdir(tmp_path)

    def create(scale=1.0, renamed=None):
        segmenter, model = Segmenter(workers=0, verbose=False), with_network(scale)
        if renamed:
            entries = [(a._replace(name=renamed) if i == 1 else a, i) for a, i in model.encoding.entries]
            model = replace(model, encoding=replace(model.encoding, entries=tuple(entries)))
        segmenter.model_ = model
        return segmenter

    return create


@pytest.fixture
def large_image(mosaic, monkeypatch):
    """An image that counts as large, and has three blocks."""
    monkeypatch.setattr(forms, "_LARGE", 10**4)
    monkeypatch.setattr(segmentation, "_BLOCK", 512)
    return np.tile(mosaic[:48], (1, 3, 1))


@pytest.fixture(scope="session")
def read_table():
    """Return a reader of the tables in `out`, which gives their rows by image."""

    def read(name):
        with Path("out", name).open(encoding="utf-8-sig", newline="") as file:
            return {row.pop("image"): row for row in csv.DictReader(file)}

    return read
