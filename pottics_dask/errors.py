"""The errors that stand for a user's mistake rather than a fault of ours."""

import traceback


class InputError(ValueError):
    """Unusable input. The message names the file or setting, the cause and the remedy."""


class ImageError(InputError):
    """A fault of single images, without which the work could go on."""

    def __init__(self, message: str, failed: dict[str, str]) -> None:
        super().__init__(message, failed)
        self.failed = failed  # why, by each image's name

    def __str__(self) -> str:
        return self.args[0]


def is_ours(error: BaseException) -> bool:
    """Whether a handler of a library's errors must let this one pass, rather than blame the user's file.

    That holds for our own messages, for lack of memory, and for a slip in this package's code.
    """
    if isinstance(error, InputError | MemoryError):
        return True
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_slip = isinstance(error, AttributeError | NameError | TypeError | AssertionError)
    return is_slip and bool(modules) and modules[-1].startswith("pottics_dask.")
