"""The `pottics` command: argument parsing and printing only."""

import atexit
import contextlib
import gc
import importlib
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from pottics_dask.cli.arguments import parser
from pottics_dask.errors import InputError


class _Terminated(KeyboardInterrupt):
    pass


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. docs/commands.md lists the statuses."""
    arguments = parser().parse_args(argv)
    if argv is None:  # the process is ours. Collecting among SciPy's and numba's objects costs half a second
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names of files and classes need not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _interrupted_by_sigterm():
            module = importlib.import_module(f"{__name__}.{arguments.module}")  # now, so that --help is quick
            return getattr(module, arguments.command)(arguments)
    except (InputError, OSError) as error:
        from pottics_dask.io.credentials import redact

        print(f"pottics: error: {redact(_explained(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as error:
        print("pottics: interrupted. Finished work is kept; run the command again to go on.", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}. Finished work is kept; run the command again to go on."
    return str(error)


@contextlib.contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """A batch queue's warning ends a run as tidily as Ctrl-C does."""

    def interrupt(*_: object) -> None:
        raise _Terminated

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, interrupt))
        yield
