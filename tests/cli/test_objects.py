"""Numbered objects, from folders of any name to numbered predictions."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from pottics_dask import Segmenter
from pottics_dask.cli import main


def write_cells(folder, seeds):
    """Two pairs of touching discs in each image. A disc is darker towards its rim."""
    rows, columns = np.mgrid[:200, :200]
    for seed in seeds:
        rng = np.random.default_rng(seed)
        centres = np.array([(50, 70), (50, 120), (145, 80), (145, 130)]) + rng.integers(-12, 13, 2)
        distances = np.array([np.hypot(rows - y, columns - x) for y, x in centres]) / 28
        mask = np.where(distances.min(0) < 1, distances.argmin(0) + 1, 0).astype(np.uint8)
        image = np.where(mask, 220 - 130 * distances.min(0) ** 4, 20) + rng.integers(-8, 9, mask.shape)
        mask[:, 190:] = 99
        for kind, pixels in (("raw", image.astype(np.uint8)), ("truth", mask)):
            Path(folder, kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{folder}/{kind}/{seed}.png")


def test_touching_objects_come_back_apart(tmp_path, monkeypatch, capsys, quick):
    def pottics(command):
        return main([*command.split(), "--workers", "0"]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    write_cells("train", range(4))
    write_cells("test", [9])
    status, out, _ = pottics("check --images */raw --masks */truth --ignore 99")
    assert status == 2 and "--read-as separate-objects" in out
    settings = {name: value for name, value in quick.items() if name != "verbose"} | {"size": 200}
    Path("job.toml").write_text(
        'model = "model"\nworkers = 0\n[retrain]\nimages = "*/raw"\nmasks = "*/truth"\nignore = 99\n'
        'read_as = "separate-objects"\n[retrain.settings]\n'
        + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    )
    assert main(["retrain", "job.toml"]) == 0
    assert "truth" in capsys.readouterr().err
    assert Segmenter.load("model").class_names_ == ("background", "object", "border")
    status, out, _ = pottics("evaluate model --ignore 99 test --images raw --masks truth")
    assert status == 0 and "Ignored as unlabelled: nodata or ignored regions: 2,000 pixels" in out
    assert pottics("predict model test/raw --out out --instances")[0] == 0
    found, truth = (np.asarray(Image.open(f"{folder}/9.png")) for folder in ("out/instances", "test/truth"))
    numbers = [np.bincount(found[truth == cell]).argmax() for cell in range(1, 5)]
    assert len(set(numbers) - {0}) == 4
