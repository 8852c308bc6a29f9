"""Any mixture of mask forms is read as it was painted, or is refused."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pottics_dask.data import Dataset, Source, inspect_sample, read_labels, survey
from pottics_dask.data.labels.encoding import voc_colour
from pottics_dask.data.labels.masks import MaskFile

VALUES = [(0, 1), (0, 255), (0, 1, 2), (0, 128, 255), (0, 50, 200), (0, 1, 2, 3), (1, 2, 3), (0, 40, 80, 120)]
EXACT = Image.Quantize.MEDIANCUT  # the default method merges close colours
BY_VALUE = ("grey", "16-bit", "grey as RGB", "grey as palette", "packed grey")
BY_COLOUR = ("RGB", "RGBA", "palette")
# A renumbered palette is left out beside values: it may look just like one that links them.
MIXTURES = [((*BY_VALUE, *BY_COLOUR), 0.55), (BY_VALUE, 0.9), ((*BY_COLOUR, "renumbered palette"), 0.8)]


class InMemory(Source):
    def open(self):
        return io.BytesIO(self.title)

    def __str__(self):
        return self.location


def random_colours(rng, values):
    """A class is grey only at the level of its value, or nothing could tell its two forms apart."""
    hues = (
        [voc_colour(v) for v in rng.permutation(6) + 1]
        if rng.random() < 0.5
        else rng.integers(0, 256, (6, 3))
    )
    greys = [rng.random() < (0.15 if value else 0.7) for value in values]
    return np.array(
        [(v,) * 3 if grey else hue for v, grey, hue in zip(values, greys, hues, strict=False)], np.uint8
    )


def saved(form, truth, values, colours):
    grey, rgb = Image.fromarray(values[truth]), Image.fromarray(colours[truth])
    if form == "palette":
        palette = np.zeros((256, 3), np.uint8)
        palette[values] = colours
        grey.putpalette(palette.tobytes())
    image = {
        "palette": lambda: grey,
        "grey": lambda: grey,
        "16-bit": lambda: Image.fromarray(values[truth].astype(np.uint16)),
        "grey as RGB": lambda: grey.convert("RGB"),
        "grey as palette": lambda: grey.convert("P"),
        "packed grey": lambda: grey.convert("RGB").quantize(4, EXACT),
        "RGB": lambda: rgb,
        "RGBA": lambda: rgb.convert("RGBA"),
        "renumbered palette": lambda: rgb.quantize(4, EXACT),
    }[form]()
    image.save(buffer := io.BytesIO(), "PNG")
    return InMemory(f"{form}.png", buffer.getvalue())


def outcome(seed, forms):
    rng = np.random.default_rng(seed)
    values = np.array(VALUES[rng.integers(len(VALUES))], np.uint8)
    colours = random_colours(rng, values)
    truths = [
        rng.integers(len(values), size=(1, 3)).repeat(3, 1).repeat(2, 0) for _ in range(rng.integers(2, 7))
    ]
    chosen = rng.choice(rng.choice(forms, 3), len(truths))
    photos = Dataset.from_arrays(rng.integers(0, 256, (len(truths), 2, 9), np.uint8))
    dataset = photos.subset(
        replace(sample, labels=MaskFile(saved(form, truth, values, colours)))
        for sample, form, truth in zip(photos, chosen, truths, strict=True)
    )
    result = survey(dataset, map(inspect_sample, dataset))
    if result.errors:
        return "refused"
    read = np.ravel([read_labels(sample, result.encoding) for sample in dataset])
    pairs = set(zip(np.ravel(truths), read, strict=True))
    if len(pairs) == len(np.unique(truths)) == len(set(read)) and read.min() >= 0:
        return "right"
    found = [(str(s.labels), inspect_sample(s).labels) for s in dataset]
    return f"seed {seed}: {values} {colours.tolist()} {found} gave {result.encoding.entries}"


@pytest.mark.parametrize(("forms", "least_right"), MIXTURES)
def test_a_mixture_is_right_or_refused(forms, least_right):
    outcomes = [outcome(seed, forms) for seed in range(400)]
    assert set(outcomes) <= {"right", "refused"}
    assert outcomes.count("right") > least_right * len(outcomes)
