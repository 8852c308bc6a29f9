"""Put the near-duplicates among a dataset's samples into shared groups, and report them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pottics_dask.data.checks.inspection import Inspected
from pottics_dask.data.dataset import Sample, role
from pottics_dask.data.duplicates.search import find_near_duplicates
from pottics_dask.data.problems import DataProblem, listed
from pottics_dask.data.splits import units


@dataclass(frozen=True)
class Grouping:
    """The result of `group_near_duplicates`."""

    samples: list[Sample]  # near-duplicates have one `group`, as do the groups that they link
    near_duplicates: tuple[tuple[str, ...], ...]  # the sample names of each set of near-duplicates
    remarks: list[DataProblem]


def group_near_duplicates(inspected: Inspected) -> Grouping:
    """Merge the samples' groups with those of their signatures. Unaffected samples are returned unchanged."""
    samples = [sample for sample, _ in inspected]
    digests = {sample.name: findings.image_digest for sample, findings in inspected}
    # Empty fields of view resemble each other, and would link unrelated stacks, slides or groups.
    signatures = {
        findings.image_digest: findings.signature
        for sample, findings in inspected
        if sample.group is None or len(findings.labels) > 1
    }
    first_digests = {digest: group[0] for group in find_near_duplicates(signatures) for digest in group}
    if not first_digests:
        return Grouping(samples, (), [])
    members = defaultdict(list)
    for sample in samples:
        if first_digest := first_digests.get(digests[sample.name]):
            members[first_digest].append(sample)
    copies = sorted(members.values(), key=lambda group: group[0].name)
    linked_digests = {name: first_digests.get(digest, digest) for name, digest in digests.items()}
    old_units = dict(zip(digests, units(samples, digests), strict=True))
    new_units = dict(zip(digests, units(samples, linked_digests), strict=True))
    merged = [group for group in copies if len({old_units[sample.name] for sample in group}) > 1]
    merged_units = {new_units[group[0].name] for group in merged}
    grouped_samples = [
        replace(sample, group=unit.removeprefix("group ")) if unit in merged_units else sample
        for sample, unit in zip(samples, new_units.values(), strict=True)
    ]
    names = tuple(tuple(sample.name for sample in group) for group in copies)
    return Grouping(grouped_samples, names, list(_describe_groups(merged, len(set(new_units.values())))))


def _describe_groups(groups: Sequence[Sequence[Sample]], unit_count: int) -> Iterator[DataProblem]:
    if not groups:
        return
    message = (
        f"{sum(map(len, groups))} images are near-duplicates, of {len(groups)} "
        f"scene{'s' * (len(groups) > 1)}. The images of one scene are never used to score each other."
    )
    if unit_count == 1:
        message += (
            " All images are now in one group, so no score is valid for other scenes. Add other scenes."
        )
    yield DataProblem(None, "near-duplicate count", message)
    for group in groups:
        if len({role(sample.split) for sample in group if sample.split}) > 1:
            names = listed([f"{sample.name} ({sample.split or 'no split'})" for sample in group])
            message = f"Near-duplicates are in two splits, which flatters scores: {names}."
            yield DataProblem(group[0].name, "near-duplicates in two splits", message)
        else:
            message = f"Near-duplicates: {listed([sample.name for sample in group])}."
            yield DataProblem(group[0].name, "near-duplicates", message)
