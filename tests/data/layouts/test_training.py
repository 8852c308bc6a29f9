"""From each tool's export, through `train`, to the masks of `predict`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

BOXES = {"a": (8, 8, 32, 40), "b": (24, 16, 56, 48), "c": (16, 24, 40, 56)}  # left, top, right, bottom


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [left + 1, top], [right, top], [right, bottom], [left, bottom]]


def truth(box):
    mask = np.zeros((64, 64), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    return mask


def photo(box):
    return np.random.default_rng(box).integers(60, size=(64, 64), dtype=np.uint8) + 150 * truth(box)


def yolo(folder):
    folder.write("data.yaml", "names: [cell]")
    for name, box in BOXES.items():
        folder.write(f"images/{name}.png", photo(box))
        folder.write(f"labels/{name}.txt", "0 " + " ".join(map(str, np.ravel(corners(box)) / 64)))


def geojson(folder):
    for name, box in BOXES.items():
        folder.write(f"{name}.png", photo(box))
        geometry = {"type": "Polygon", "coordinates": [[*corners(box), corners(box)[0]]]}
        feature = {
            "type": "Feature",
            "geometry": geometry,
            "properties": {"classification": {"name": "cell"}},
        }
        folder.write(f"{name}.geojson", json.dumps({"type": "FeatureCollection", "features": [feature]}))


def cvat(folder):
    body = ""
    for name, box in BOXES.items():
        folder.write(f"images/{name}.png", photo(box))
        points = ";".join(f"{x},{y}" for x, y in corners(box))
        shape = f'<polygon label="cell" points="{points}"/>'
        body += f'<image name="{name}.png" width="64" height="64">{shape}</image>'
    folder.write("annotations.xml", f"<annotations><version>1.1</version>{body}</annotations>")


def nnunet(folder):
    settings = {"channel_names": {"0": "x", "1": "y"}, "labels": {"background": 0, "cell": 1}}
    folder.write("dataset.json", json.dumps(settings))
    for name, box in BOXES.items():
        folder.write(f"imagesTr/{name}_0000.png", photo(box))
        folder.write(f"imagesTr/{name}_0001.png", 255 - photo(box))
        folder.write(f"labelsTr/{name}.png", truth(box))


@pytest.mark.parametrize("export", [yolo, geojson, cvat, nnunet])
def test_train_and_predict(export, folder, quick, pottics, tmp_path_factory, monkeypatch):
    export(folder)
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    Path("quick.toml").write_text("".join(f"{k} = {v!r}\n" for k, v in quick.items() if k != "verbose"))
    for command in (
        f"train {folder.root} --model m --config quick.toml",
        f"predict m {folder.root} --out out",
    ):
        status, _, errors = pottics(f"{command} --workers 0")
        assert status == 0, errors
    masks = {path.stem: np.asarray(Image.open(path)) for path in Path("out").rglob("*.png")}
    assert masks.keys() == BOXES.keys()
    assert all(np.mean(masks[name] == truth(box)) > 0.95 for name, box in BOXES.items())
