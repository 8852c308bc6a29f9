import json

import numpy as np
import pytest
from sklearn import metrics

from pottics_dask.evaluation import Scores, confusion_entries


def scores(truth, predicted, classes):
    confusion = np.zeros((classes, classes + 1), int)
    entries, counts = confusion_entries(np.array(truth), np.array(predicted), classes)
    confusion.flat[entries] = counts
    return Scores(tuple("abcdef"[:classes]), confusion)


def test_scores_equal_scikit_learns_without_the_void_pixels():
    rng = np.random.default_rng(0)
    truth, predicted = rng.integers(-1, 4, (30, 40), np.int16), rng.integers(0, 4, (30, 40), np.int16)
    found, pair = scores(truth, predicted, 4), (truth[truth >= 0], predicted[truth >= 0])
    assert found.pixel_accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert found.class_accuracy == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert found.ious == pytest.approx(metrics.jaccard_score(*pair, average=None))


def test_an_absent_class_counts_only_if_it_is_predicted():
    found = scores([0, 0, 1, 1], [0, 0, 1, 2], 4)
    assert (found.class_accuracy, found.mean_iou) == (0.75, 0.5)
    rows = json.loads(json.dumps(found.to_json(), allow_nan=False))["classes"]
    assert [(row["accuracy"], row["iou"]) for row in rows[2:]] == [(None, 0), (None, None)]


def test_unknown_is_wrong_but_charged_to_no_other_class():
    assert scores([0, 1, 1], [0, 1, -1], 2).ious.tolist() == [1, 0.5]
