"""How a notebook shows a dataset: a few of its images, with their labels and errors."""

from pottics_dask.data.checks.inspection import inspect_sample
from pottics_dask.data.checks.surveys import Survey, survey
from pottics_dask.data.dataset import Dataset, Sample
from pottics_dask.data.problems import abridged
from pottics_dask.data.reading import read_labels
from pottics_dask.display import pictures
from pottics_dask.display.pages import fragment
from pottics_dask.images.photos import read_image, working_image

_SAMPLES = 6


def dataset_html(dataset: Dataset) -> str:
    """Decodes only the few images that it shows, and no large image or stack."""
    count = min(len(dataset), _SAMPLES)
    few = dataset.subset(dataset[at * len(dataset) // count] for at in range(count))
    findings = [inspect_sample(sample) for sample in few]
    few = few.subset(s for s, found in zip(few, findings, strict=True) if found.image_digest or found.errors)
    findings = [found for found in findings if found.image_digest or found.errors]
    verdict = survey(few, findings)
    readable = [sample for sample, found in zip(few, findings, strict=True) if found.image_digest]
    errors = [*dataset.problems, *(error for found in findings for error in found.errors)]
    errors += [error for error in verdict.errors if error.name]  # the others may not hold for the whole set
    return fragment(
        "dataset",
        dataset=dataset,
        strips=[_sample_strip(sample, verdict) for sample in readable],
        errors=list(abridged(dict.fromkeys(errors))),
    )


def _sample_strip(sample: Sample, verdict: Survey) -> pictures.Strip:
    """Its last picture is the one to show."""
    if (encoding := verdict.encoding) and sample in verdict.usable:
        image, labels = read_image(sample.image, encoding.scaling), read_labels(sample, encoding)
        return pictures.strip(image, {sample.name: labels}, encoding.names)
    image = working_image(read_image(sample.image), pictures.SIDE)
    return pictures.Strip((pictures.picture(sample.name, image),), (), 0)
