"""What each part of the default CRF adds, cross-validated on the training images.

python benchmarks/ablation.py msrc21 --train train,validation [--features dinov2] [--without topics edges]

A part's gain is the default's mean IoU less that without the part, with the same seed.
"""

import argparse

import numpy as np

from pottics_dask import Segmenter, open_dataset
from pottics_dask.config import DEFAULT_STORE

WITHOUT = {
    "topics": {"topics": 1},
    "edges": {"edges": False},
    "cut": {"regions": "superpixels"},
    "iou-loss": {"measure": "hamming"},
    "cutting-planes": {"c": 1e-9, "loss_scale": 2},  # so small a C leaves the calibrated start as it is
    "segment-unaries": {"segment_unaries": False},
    "auto-context": {"auto_context": False},
    "context-unaries": {"context_unaries": False},
    "shipped-proposer": {"refit_proposals": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--train", help="the split to train on")
    parser.add_argument("--features", default="fisher")
    parser.add_argument("--without", nargs="*", choices=WITHOUT, default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    dataset = open_dataset(given.dataset, given.train)
    options = {name: getattr(given, name) for name in ("features", "store", "workers")}

    def scores(**settings: object) -> np.ndarray:
        each = (
            Segmenter(pixel_network="never", seed=s, verbose=False, **options, **settings)
            for s in given.seeds
        )
        return np.array([100 * segmenter.fit(dataset).validation_.mean_iou for segmenter in each])

    default = scores()
    print(f"{'default':18} {default.mean():5.1f}  {default.round(1)}", flush=True)
    for part in given.without:
        gains = default - scores(**WITHOUT[part])
        print(f"{part:18} {gains.mean():+5.1f}  {gains.round(1)}", flush=True)


if __name__ == "__main__":
    main()
