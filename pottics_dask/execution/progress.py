"""Progress: bars in a terminal or a notebook, plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TextIO

from tqdm import tqdm

_LINE_EVERY = 10.0  # seconds
_BAR = "{desc:<16} {percentage:3.0f}%|{bar:24}| {n}/{total} in {elapsed}, {remaining} left"


@dataclass(frozen=True)
class Progress:
    verbose: bool = True

    def say(self, text: str) -> None:
        if self.verbose:
            tqdm.write(text, file=_stream())

    @contextlib.contextmanager
    def track(self, label: str, total: int) -> Iterator[Callable[[int], object]]:
        """Gives a function to call with each number of newly finished items."""
        if self.verbose and (sys.stderr.isatty() or _in_notebook()):
            with tqdm(total=total, desc=label, file=_stream(), bar_format=_BAR) as bar:
                yield bar.update
            return
        started = said = time.monotonic()
        done = 0

        def advance(count: int) -> None:
            nonlocal done, said
            done += count
            if done == total or time.monotonic() - said > _LINE_EVERY:
                said = time.monotonic()
                self.say(f"{label}: {done}/{total} in {said - started:.1f} s")

        yield advance


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _stream() -> TextIO:
    """A notebook would show standard error as a warning, on red."""
    return sys.stdout if _in_notebook() else sys.stderr
