"""Where a backbone runs, and at which precision."""

import logging
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_QUERIES = 1024  # tokens that attend at once, which bounds the memory

logger = logging.getLogger(__name__)


def visible() -> dict[str, str]:
    """PyTorch's name for each GPU that this process sees, by an id that is the same in every process."""
    import torch

    indices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return {str(torch.cuda.get_device_properties(at).uuid): f"cuda:{at}" for at in indices}


def default() -> str:
    """A worker process takes a GPU only when it is given one, or they would all fill the same."""
    return "cpu" if multiprocessing.parent_process() else next(iter(visible().values()), "cpu")


def has_bfloat16(device: str) -> bool:
    """Whether it has instructions for that type. Without them, float32 is far faster."""
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())  # PyTorch 2.6 has no public way to ask


def within_memory(run: Callable[[Sequence[T], str], list[Any]], batch: Sequence[T], device: str) -> list[Any]:
    """`run(batch, device)`, in halves if the device's memory runs out, and at last on the CPU."""
    import torch

    try:
        return run(batch, device)
    except torch.OutOfMemoryError:
        pass  # its traceback holds the tensors until this block ends
    if len(batch) == 1:
        logger.warning("pottics: %s has too little free memory for the backbone, so a CPU runs it.", device)
        return run(batch, "cpu")
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [result for half in halves for result in within_memory(run, half, device)]


def attend_in_blocks(_: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float, **__: Any) -> Any:
    """Attention for transformers. In bfloat16 on a CPU, plain products beat PyTorch's fused kernel."""
    import torch

    batch, heads, tokens, length = query.shape
    out = query.new_empty(batch, tokens, heads, length)
    for image in range(batch):
        for head in range(heads):
            keys, values = (key[image, head] * scaling).T, value[image, head].contiguous()
            for first in range(0, tokens, _QUERIES):
                rows = slice(first, first + _QUERIES)
                out[image, rows, head] = torch.softmax(query[image, head, rows] @ keys, -1) @ values
    return out, None
