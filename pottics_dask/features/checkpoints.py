"""Load a vision transformer from a folder or the Hugging Face hub. PyTorch is an extra."""

import copy
import functools
import hashlib
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pottics_dask.errors import InputError
from pottics_dask.features import devices

IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # means and deviations

_FAMILIES = ("dinov2", "dinov2_with_registers", "dinov3_vit")
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]
_loading = threading.Lock()
_latest: dict[tuple[str, str], "Checkpoint"] = {}


@dataclass(frozen=True)
class Checkpoint:
    network: Any  # in float32, on the CPU
    revision: str  # "<hub name>@<commit>", or "" for a folder
    digest: str  # of the tensors in its files
    normalisation: np.ndarray  # (2, 3) the means and deviations of red, green and blue, from 0 to 1
    _copies: dict[tuple[str, bool], Any] = field(default_factory=dict)

    def on(self, device: str, bfloat16: bool) -> Any:
        """The network on a device, which must not be changed."""
        import torch
        import transformers

        if device == "cpu" and not bfloat16:
            return self.network
        if (device, bfloat16) not in self._copies:
            network = copy.deepcopy(self.network).to(device, torch.bfloat16 if bfloat16 else torch.float32)
            if device == "cpu":
                transformers.AttentionInterface.register("blocks", devices.attend_in_blocks)
                network.set_attn_implementation("blocks")
            self._copies[device, bfloat16] = network
        return self._copies[device, bfloat16]

    @functools.cached_property
    def loaded_digest(self) -> str:
        """Of the tensors in memory, which format 1 recorded. Some versions of transformers split them."""
        return _digest(self.network.state_dict().values())


def load(name: str, revision: str = "") -> Checkpoint:
    """Load it once a process. A `revision` of another name is ignored."""
    repository, _, commit = revision.rpartition("@")
    key = name, commit * (repository == name)
    with _loading:
        if key not in _latest:
            _latest.clear()
            loaded = _load(*key)
            _latest.update({key: loaded, (name, loaded.revision.rpartition("@")[2]): loaded})
        return _latest[key]


def _load(name: str, commit: str) -> Checkpoint:
    try:
        import huggingface_hub
        import safetensors.torch
        import torch
        import transformers
    except ImportError:
        raise InputError(
            "The features 'dinov2' need PyTorch and transformers, on every worker. "
            'In a clone of the project, run: pip install ".[dinov2]"'
        ) from None

    transformers.logging.disable_progress_bar()
    try:
        folder, revision = Path(name), ""
        if not folder.is_dir():
            folder = Path(
                huggingface_hub.snapshot_download(name, revision=commit or None, allow_patterns=_FILES)
            )
            revision = f"{name}@{folder.name}"
        # A model file names its backbone, so loading one must run none of its code or pickles.
        settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if settings.model_type not in _FAMILIES:
            raise ValueError(f"it is a {settings.model_type} model, not one of {', '.join(_FAMILIES)}")
        network, report = transformers.AutoModel.from_pretrained(
            folder,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        # transformers gives random values to what it cannot find. Only pretraining uses the mask token.
        lacking = [key for key in report["missing_keys"] if not key.endswith("mask_token")]
        if count := len(lacking) + len(report["mismatched_keys"]):
            raise ValueError(
                f"{count} of the network's tensors are not in it under their usual names and sizes"
            )
        files = map(safetensors.torch.load_file, folder.glob("model*.safetensors"))
        digest = _digest(tensor for file in files for tensor in file.values())
        normalisation = _normalisation(folder / "preprocessor_config.json")
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot load the backbone {name}: {str(error).splitlines()[0]}") from None
    return Checkpoint(network.eval(), revision, digest, normalisation)


def _digest(tensors: Iterable[Any]) -> str:
    """Of the values alone and in no order, so that a copy saved under other names has the same."""
    hashes = sorted(hashlib.sha256(tensor.float().cpu().numpy().tobytes()).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def _normalisation(path: Path) -> np.ndarray:
    stated = json.loads(path.read_bytes()) if path.exists() else {}
    moments = [stated.get("image_mean", IMAGENET[0]), stated.get("image_std", IMAGENET[1])]
    if not stated.get("do_normalize", True):
        moments = [0, 1]
    white = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
    return (np.array([np.broadcast_to(moment, 3) for moment in moments]) / white).astype(np.float32)
