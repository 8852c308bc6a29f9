import dataclasses

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.segmentation import Segmentation
from pottics_dask.store import Store


def test_the_crfs_temperature_changes_its_probabilities_and_no_label(model_file, scenes):
    model, image = Model.load(str(model_file)), min((scenes / "images/test").iterdir())

    def under(sharpness):
        crf = dataclasses.replace(model.learned.crf, sharpness=sharpness)
        changed = dataclasses.replace(model, learned=dataclasses.replace(model.learned, crf=crf))
        return Segmentation(image, changed, Store(None))

    assert 0.05 < model.learned.crf.sharpness <= 2
    plain, softened = under(None), under(0.5)
    roots = np.sqrt(plain.probabilities("pottics"))
    assert_allclose(softened.probabilities("pottics"), roots / roots.sum(2, keepdims=True), atol=1e-5)
    assert_array_equal(softened.labels("pottics"), plain.labels("pottics"))
