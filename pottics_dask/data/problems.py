"""What is wrong with a dataset, or worth knowing about it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class DataProblem:
    """`name` is the sample, or None for the whole set. Problems of one `kind` are shortened together."""

    name: str | None
    kind: str
    message: str
    split: str | None = None  # for a file that became no sample, the split that it would be in

    def __str__(self) -> str:
        return self.message


def listed(things: Sequence[object], most: int = 6) -> str:
    rest = f" and {len(things) - most} more" if len(things) > most else ""
    return "; ".join(map(str, things[:most])) + rest


def abridged(problems: Iterable[DataProblem], most: int = 10) -> Iterator[str]:
    """The messages, with only the first few of each kind."""
    kinds: dict[str, list[DataProblem]] = {}
    for problem in problems:
        kinds.setdefault(problem.kind, []).append(problem)
    for kind, alike in kinds.items():
        yield from map(str, alike[:most])
        if len(alike) > most:
            yield f"... and {len(alike) - most} more of this kind ({kind})"
