"""Synthetic labelled scenes, cut from the sample pictures that ship inside scikit-image."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage import data

from pottics_dask.errors import InputError
from pottics_dask.io import files

CLASSES = {
    "night sky": "#26265e",
    "brick": "#d55e00",
    "grass": "#009e73",
    "gravel": "#999999",
    "horse": "#f0e442",
    "cat": "#cc79a7",
    "coffee": "#56b4e9",
}
_NOTICE = """These scenes are synthetic. `pottics demo` cut them from scikit-image's sample pictures; see
skimage.data for their authors. Test scenes take their textures from other parts of those pictures than the
training scenes do, but the three objects are the same in both.
"""


def write_scenes(
    folder: str | Path,
    train: int = 48,
    test: int = 16,
    size: tuple[int, int] = (256, 192),
    wires: bool = False,
) -> Path:
    """Write a dataset of `images/` and `masks/`, each with a train and a test folder. Returns `folder`.

    With `wires`, lines one or two pixels wide hang across each scene, as a last class.
    """
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()) and not (folder / "SYNTHETIC.txt").exists():
        raise InputError(f"{folder}: holds files that the demo did not write. Give another folder.")
    classes = CLASSES | ({"wire": "#ffffff"} if wires else {})
    table = "".join(f"{name},{value},{colour}\n" for value, (name, colour) in enumerate(classes.items()))
    files.write(str(folder / "SYNTHETIC.txt"), _NOTICE.encode())
    files.write(str(folder / "classes.csv"), f"name,value,colour\n{table}".encode())
    objects = _objects()
    for half, (split, count) in enumerate((("train", train), ("test", test))):
        textures = _textures(half)
        for index in range(count):
            scene = _scene(textures, objects, size, wires, np.random.default_rng([half, index]))
            for kind, picture in zip(("images", "masks"), scene, strict=True):
                picture.save(buffer := io.BytesIO(), "PNG")
                files.write(str(folder / kind / split / f"{split}_{index:03}.png"), buffer.getvalue())
    return folder


def _tinted(grey: np.ndarray, tint: tuple[float, float, float]) -> np.ndarray:
    return (grey[..., None] * np.array(tint)).clip(0, 255).astype(np.uint8)


def _textures(half: int) -> list[Image.Image]:
    """The upper or the lower half of each, in the order of the classes."""
    pictures = (
        data.hubble_deep_field(),
        _tinted(data.brick(), (1.3, 0.85, 0.7)),
        _tinted(data.grass(), (0.7, 1.0, 0.55)),
        _tinted(data.gravel(), (1.0, 0.95, 0.85)),
    )
    return [Image.fromarray(np.array_split(picture, 2)[half]) for picture in pictures]


def _objects() -> list[tuple[Image.Image, Image.Image]]:
    """Each object's picture and outline, in the order of the classes."""
    disc = Image.new("L", (256, 256))
    ImageDraw.Draw(disc).ellipse((0, 0, 255, 255), 255)
    return [
        (Image.fromarray(_tinted(data.moon(), (1.2, 0.9, 0.6))), Image.fromarray(~data.horse()).convert("L")),
        (Image.fromarray(data.chelsea()[:, 70:380]), disc),
        (Image.fromarray(data.coffee()[10:395, 70:485]), disc),
    ]


def _scene(
    textures: list[Image.Image],
    objects: list[tuple[Image.Image, Image.Image]],
    size: tuple[int, int],
    wires: bool,
    rng: np.random.Generator,
) -> tuple[Image.Image, Image.Image]:
    """A backdrop, a ground below a rolling horizon, and one or two objects, under noise and a colour cast."""
    width, height = size
    image, mask = Image.new("RGB", size), Image.new("L", size)
    rows, columns = np.mgrid[:height, :width]
    horizon = height * (rng.uniform(0.35, 0.65) + 0.06 * np.sin(6 * columns / width + rng.uniform(0, 6)))
    for label, area in ((rng.integers(0, 2), rows >= 0), (rng.integers(2, 4), rows > horizon)):
        texture, outline = textures[label], Image.fromarray(area)
        span = rng.uniform(0.6, 1) * min(texture.width / width, texture.height / height) * np.array(size)
        corner = rng.uniform(0, texture.size - span)
        image.paste(texture.resize(size, box=(*corner, *(corner + span))), mask=outline)
        mask.paste(int(label), mask=outline)
    for kind in rng.choice(len(objects), rng.integers(1, 3), replace=False):
        side, angle = int(height * rng.uniform(0.35, 0.65)), rng.uniform(-20, 20)
        picture, outline = (part.resize((side, side)).rotate(angle) for part in objects[kind])
        outline = outline.point(lambda level: 255 * (level > 127))
        place = int(rng.integers(0, width - side)), int(rng.integers(0, height - side))
        image.paste(picture, place, outline)
        mask.paste(len(textures) + int(kind), place, outline)
    for _ in range(2 * wires):
        (left, right), sag = rng.uniform(0.05, 0.7, 2) * height, rng.uniform(0.2, 1) * height
        along, thickness = np.linspace(0, 1, 24), int(rng.integers(1, 3))
        points = list(zip(along * width, left + along * (right - left + sag * (1 - along)), strict=True))
        ImageDraw.Draw(image).line(points, (170, 200, 225), thickness)
        ImageDraw.Draw(mask).line(points, len(CLASSES), thickness)
    lit = np.asarray(image) * rng.uniform(0.7, 1.2) * rng.uniform(0.9, 1.1, 3)
    return Image.fromarray(rng.normal(lit, 5).clip(0, 255).astype(np.uint8)), mask
