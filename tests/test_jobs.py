import subprocess
import sys
from pathlib import Path

import pytest

from pottics_dask import jit

JOB = Path(__file__).parents[1] / "jobs/pottics.py"
pytestmark = pytest.mark.slow


def run(tmp_path, *arguments):
    command = [sys.executable, JOB, *arguments, "--train", "train", "--workers", "0"]
    return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()


def test_table_1_has_every_method_beside_the_published_row(scenes, tmp_path):
    lines = run(tmp_path, "table", scenes)
    assert lines[0].split() == ["Accuracy", "UO", "RP", "SP", "Potts", "1T", "Pottics", "rp-bias", "default"]
    at = next(at for at, line in enumerate(lines) if line.startswith("mean IoU"))
    assert float(lines[at].split()[-1]) > 60
    assert lines[at + 1].split()[-1] == "27.4"


def test_balance_scores_each_loss(scenes, tmp_path):
    lines = run(tmp_path, "balance", scenes, "--sampling", "1")
    titles = [line.partition(":")[0] for line in lines]
    assert titles[5::2] == ["sampling 1, hamming loss, Pottics", "sampling 1, iou loss, Pottics"]
    assert all("mean IoU" in line for line in lines)


def test_model_selection_reuses_the_proposals_and_unaries(scenes, tmp_path):
    lines = run(tmp_path, "select", scenes, "--topics", "1", "4", "--segments", "20", "5")
    assert len([line for line in lines if "mean IoU" in line]) == 3
    stages = [path.parent.parent.name for path in tmp_path.rglob("*.zarr.zip")]
    assert [stages.count(stage) for stage in ("proposals", "classifiers", "crf")] == [12, 1, 3]


def test_the_list_of_kernels_is_current():
    """A few depend on what training chooses, which may differ between CPUs."""
    printed = subprocess.check_output([sys.executable, JOB.with_name("list_kernels.py")], text=True)
    assert len(set(printed.splitlines()) ^ set(jit.KERNELS.read_text().splitlines())) <= 4
