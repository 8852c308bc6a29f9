"""Cityscapes: leftImg8bit/ and gtFine/ or gtCoarse/, scored on the benchmark's 19 classes."""

from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.labels.encoding import BLACK, Encoding, Label
from pottics_dask.data.labels.masks import MaskFile
from pottics_dask.data.layouts.class_tables import with_table
from pottics_dask.data.layouts.pairing import assemble, split_of
from pottics_dask.io.tree import Tree, basename, stem

_CLASSES = (
    (7, (128, 64, 128), "road"), (8, (244, 35, 232), "sidewalk"), (11, (70, 70, 70), "building"),
    (12, (102, 102, 156), "wall"), (13, (190, 153, 153), "fence"), (17, (153, 153, 153), "pole"),
    (19, (250, 170, 30), "traffic light"), (20, (220, 220, 0), "traffic sign"),
    (21, (107, 142, 35), "vegetation"), (22, (152, 251, 152), "terrain"), (23, (70, 130, 180), "sky"),
    (24, (220, 20, 60), "person"), (25, (255, 0, 0), "rider"), (26, (0, 0, 142), "car"),
    (27, (0, 0, 70), "truck"), (28, (0, 60, 100), "bus"), (31, (0, 80, 100), "train"),
    (32, (0, 0, 230), "motorcycle"), (33, (119, 11, 32), "bicycle"),
)  # fmt: skip
_IDS = Encoding.of(
    (Label(*row) for row in _CLASSES),
    (Label(value) for value in (*range(34), 255) if value not in [row[0] for row in _CLASSES]),
)
# The benchmark has no 19. Datumaro writes its background so.
_TRAIN_IDS = Encoding.of(
    (*(Label(value, *row[1:]) for value, row in enumerate(_CLASSES)), Label(19, BLACK, "background")),
    [Label(255)],
)


def read(tree: Tree) -> Dataset | None:
    images, masks = tree.folder("leftImg8bit"), tree.folder("gtFine", "gtCoarse")
    if not (images and masks):
        return None
    has_ids = any(path.endswith("_labelIds.png") for path in masks.files)
    suffix = f"_{basename(masks.location)}_{'labelIds' if has_ids else 'labelTrainIds'}.png"
    samples = []
    for path in images.images:
        split = split_of(path) or (path.partition("/")[0] if "/" in path else None)
        mask = masks.find(stem(path).removesuffix("_leftImg8bit") + suffix)
        # The published test masks are placeholders that hold only void classes.
        labels = MaskFile(masks.source(mask)) if mask and split != "test" else None
        samples.append(Sample(path, images.source(path), labels, split))
    return with_table(assemble("Cityscapes", samples, table=_IDS if has_ids else _TRAIN_IDS), tree)
