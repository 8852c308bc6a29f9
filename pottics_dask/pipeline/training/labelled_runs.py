"""Record which pixels of sparsely labelled images a model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np

from pottics_dask.data import VOID, Encoding, Findings, Sample, read_labels
from pottics_dask.execution.workers import Workers
from pottics_dask.pipeline.model import fingerprint

MAX_RUN_COUNT = 2**18  # in one model. Images beyond it count as fully labelled.


def collect_labelled_runs(
    samples: Sequence[Sample], findings: Mapping[str, Findings], encoding: Encoding, workers: Workers
) -> np.ndarray | None:
    """Return `Learned.labelled_runs` for the samples that are mostly void, or None if there are none."""
    fingerprints = {sample.name: fingerprint(findings[sample.name].image_digest) for sample in samples}
    dense = {fingerprints[s.name] for s in samples if not _is_sparse(findings[s.name], encoding)}
    if not (sparse := [sample for sample in samples if fingerprints[sample.name] not in dense]):
        return None
    sparse.sort(key=lambda sample: fingerprints[sample.name])
    tables, run_count = [], 0
    for runs, sample in zip(
        workers.map("labelled pixels", _find_runs, sparse, encoding), sparse, strict=True
    ):
        if (run_count := run_count + len(runs)) <= MAX_RUN_COUNT:
            tables.append(np.column_stack([np.full(len(runs), fingerprints[sample.name], np.uint64), runs]))
    return np.unique(np.concatenate(tables), axis=0) if tables else None


def _is_sparse(findings: Findings, encoding: Encoding) -> bool:
    pairs = zip(encoding.lookup(findings.labels), findings.counts, strict=True)
    return 2 * sum(count for index, count in pairs if index == VOID) > sum(findings.counts)


def _find_runs(sample: Sample, encoding: Encoding) -> np.ndarray:
    """Return the start and stop of each run of labelled pixels, after an empty run that marks the image."""
    is_labelled = read_labels(sample, encoding).ravel() != VOID
    edges = np.flatnonzero(np.diff(is_labelled, prepend=False, append=False))
    return np.concatenate([[0, 0], edges]).astype(np.uint64).reshape(-1, 2)
