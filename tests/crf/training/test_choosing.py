import pytest

from pottics_dask import Config
from pottics_dask.config.stages import CrfSettings
from pottics_dask.crf.training.choosing import choose_start


@pytest.mark.parametrize(("without_edges", "smoothing"), [(0.6, 0), (0.57, 0), (0.55, 0.01)])
def test_edges_must_beat_the_best_start_without_them(without_edges, smoothing):
    """As on thin cracks, where no single step leads from the best start with edges to a better one."""
    peaks = {(0.01, 0.15): 0.57, (0.01, 0): 0.53, (0, 0): without_edges}
    found = choose_start(CrfSettings.of(Config()), lambda r: peaks.get((r.smoothing, r.balance), 0.5), 5e-4)
    assert (found.smoothing, found.balance) == (smoothing, 0.15 if smoothing else 0)
