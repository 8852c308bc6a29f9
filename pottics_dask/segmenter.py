"""The estimator that Python users hold. The command line goes through it too."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pottics_dask.config import DEFAULT_STORE, Config
from pottics_dask.data import Dataset, Source, open_dataset, open_inputs
from pottics_dask.data.dataset import words
from pottics_dask.errors import InputError
from pottics_dask.evaluation import Evaluation, Explanation, Scores
from pottics_dask.execution.progress import Progress
from pottics_dask.execution.resources import Resources
from pottics_dask.execution.workers import on_one_thread
from pottics_dask.io import files
from pottics_dask.io.source import redact
from pottics_dask.io.variables import select_variable
from pottics_dask.pipeline.evaluation import scoring
from pottics_dask.pipeline.evaluation.explaining import explain
from pottics_dask.pipeline.model import Model
from pottics_dask.pipeline.outside import Network, Outside, OutsideInputs
from pottics_dask.pipeline.prediction import outputs as prediction
from pottics_dask.pipeline.prediction.answers import Predictor, image_of, open_segmentation
from pottics_dask.pipeline.prediction.batch import Outcome
from pottics_dask.pipeline.prediction.ledger import Ledger
from pottics_dask.pipeline.prediction.single import has_named_axes, predict_one
from pottics_dask.pipeline.suggestion import Suggestions, suggest
from pottics_dask.pipeline.training.train import train

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from sklearn.utils import Tags

    from pottics_dask.execution.resources import Client

Location = str | os.PathLike[str]


@dataclass(kw_only=True, eq=False, repr=False)
class Segmenter(Config):
    """A semantic segmenter. It takes every setting of `Config` as a keyword, and these besides.

    Parameters
    ----------
    store : path or URL
        Where each stage's results are kept for later runs.
    workers : int, optional
        Processes of the local cluster. By default one for each core, as memory allows; 0 works in this one.
    scheduler : str, optional
        The address or scheduler file of a Dask cluster to use instead.
    unaries : path, URL or function, optional
        Class probabilities to use instead of the built-in ones: a folder with a file per image, or a function
        from an RGB array to (H, W, classes).
    proposals : path or URL, optional
        A folder with a stack of masks per image, to use instead of the built-in proposals.
    verbose : bool
        Whether to show progress.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        Each class's value in predictions.
    class_names_ : tuple of str
        Each class's name, in the same order.
    validation_ : Scores or None
        The scores on held-out training images.
    skipped_ : tuple of str
        Why each file that `fit` skipped was unusable.
    label_disagreements_ : tuple of LabelDisagreement
        After `fit`, the training images whose labels disagree with predictions, the largest `score` first.
        Each has `name`, `score`, `labelled_class`, `predicted_class` and `pixel_fraction`.

    Examples
    --------
    Learn to find a bright square.

    >>> masks = np.zeros((6, 64, 64), np.uint8)
    >>> for at, mask in enumerate(masks):
    ...     mask[4 * at : 4 * at + 32, 16:48] = 1
    >>> images = np.random.default_rng(0).integers(80, size=masks.shape, dtype=np.uint8) + 150 * masks
    >>> model = Segmenter(words=4, effort="quick", workers=0, verbose=False).fit(images[:5], masks[:5])
    >>> model.predict(images[5]).shape, model.predict_proba(images[5]).shape
    ((64, 64), (64, 64, 2))
    >>> model.score(images[5:], masks[5:]) > 0.9
    True
    >>> model.save("squares.pottics")
    >>> Segmenter.load("squares.pottics").classes_.tolist()
    [0, 1]
    """

    store: Location = DEFAULT_STORE
    workers: int | None = None
    scheduler: str | None = None
    unaries: Location | Network | None = None
    proposals: Location | None = None
    verbose: bool = True

    __eq__, __hash__ = object.__eq__, object.__hash__  # equal settings do not make equal models

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords that the segmenter was made with, as scikit-learn asks for them.

        Parameters
        ----------
        deep : bool
            Ignored, since no setting is an estimator.

        Returns
        -------
        dict
        """
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change settings for the next `fit`. A trained model keeps those that it was trained with.

        Parameters
        ----------
        **params
            Any keywords of `Segmenter`.

        Returns
        -------
        self
        """
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"There is no setting {min(unknown)!r}. get_params() lists them.")
        vars(self).update(params)
        return self

    def fit(
        self,
        data: Dataset | Location | Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        client: "Client | None" = None,
        holdout: float | None = None,
        skip_bad: bool = False,
        labels_from: "Segmenter | Location | None" = None,
    ) -> Self:
        """Train on a dataset, on the dataset at a path, or on images and their `masks`.

        Parameters
        ----------
        data : Dataset, path, URL or iterable of images
            An image is an (H, W) or (H, W, channels) array, a Pillow image or a path.
        masks : iterable of (H, W) or (H, W, 3) arrays or of paths, optional
            The class values or colours of each image, if `data` is a list of images.
        client : distributed.Client, optional
            The cluster to work on. It is left open.
        holdout : float, optional
            The share of the images to leave out and score on, instead of cross-validating.
        skip_bad : bool
            Whether to go on without unusable files. They are listed in `skipped_`.
        labels_from : Segmenter or path, optional
            An earlier model, whose reading of mask values and colours is kept.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a setting or the data is unusable.
        """
        if isinstance(labels_from, str | os.PathLike):
            labels_from = Segmenter.load(labels_from)
        result = train(
            _dataset(data, masks),
            self.checked(),
            self._resources(client),
            self._outside(),
            holdout=holdout,
            skip_bad=skip_bad,
            encoding=None if labels_from is None else labels_from._model.encoding,
        )
        self.model_, self.label_disagreements_ = result.model, result.disagreements
        self.skipped_ = tuple(map(str, result.skipped))
        return self

    @property
    def classes_(self) -> np.ndarray:
        """Each class's value in predictions: the training masks' own, where they had any."""
        return self._model.encoding.values

    @property
    def nodata_(self) -> int:
        """The value that predictions have where an image has no data. No class has it."""
        return int(self._predictor(None, False).values[-1])

    @property
    def class_names_(self) -> tuple[str, ...]:
        return self._model.encoding.names

    @property
    def validation_(self) -> Scores | None:
        """The cross-validated or held-out scores; None with only strokes, or too few labels."""
        return self._model.scores

    def predict(
        self,
        images: Any,
        *,
        method: str | None = None,
        unaries: Any = None,
        proposals: Any = None,
        scale: float | None = None,
        client: "Client | None" = None,
    ) -> Any:
        """The value in `classes_` of each pixel. Mean-shift regions that are "unknown" get -1.

        Parameters
        ----------
        images
            One image (an array, a Pillow image, a path or a URL) gives an array, (H, W), that a notebook
            shows as a picture. A list or a dataset gives a list, and an array of (images, H, W, channels)
            gives a stack. A Dask bag or array gives another, and nothing is computed yet. An xarray gives
            an xarray. One image with planes in z or time gives (*planes, H, W).
        method : str, optional
            One of those in docs/commands.md, such as "uo" for the unaries alone. By default the model's own.
        unaries, proposals : array or path, optional
            Those of one image, for a model that takes them from outside.
        scale : float, optional
            The scale to work at, such as 0.5, in place of the model's own; see docs/large-images.md.
        client : distributed.Client, optional
            The cluster for a list, a dataset or a stack.

        Returns
        -------
        ndarray of shape (H, W)
            Or a collection of them, of the same kind as `images`.
        """
        return self._predict(images, self._predictor(method, False, scale), unaries, proposals, client)

    def predict_proba(
        self,
        images: Any,
        *,
        method: str | None = None,
        unaries: Any = None,
        proposals: Any = None,
        scale: float | None = None,
        client: "Client | None" = None,
    ) -> Any:
        """Each pixel's probability of each class. Those of the method "pottics" are calibrated.

        Parameters
        ----------
        images, method, unaries, proposals, scale, client
            As in `predict`.

        Returns
        -------
        ndarray of shape (H, W, classes), float32
            In the order of `classes_`. Or a collection of them, of the same kind as `images`.
        """
        return self._predict(images, self._predictor(method, True, scale), unaries, proposals, client)

    def score(
        self,
        data: Dataset | Location | Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        client: "Client | None" = None,
    ) -> float:
        """The mean intersection over union on labelled images.

        Parameters
        ----------
        data, masks, client
            As in `fit`.

        Returns
        -------
        float
            From 0 to 1.
        """
        return self.evaluate(data, masks, client=client)[self._model.config.method].mean_iou

    def explain(self, image: Any, *, unaries: Any = None, proposals: Any = None) -> Explanation:
        """Each stage's result for one image.

        Parameters
        ----------
        image, unaries, proposals
            As in `predict`.

        Returns
        -------
        Explanation
        """
        given = self._given(self._model.config.method, unaries, proposals)
        return on_one_thread(explain, open_segmentation(image, self._model, given))

    def write_masks(
        self,
        inputs: Dataset | Location | Iterable[Location],
        out: Location,
        *,
        method: str | None = None,
        extras: Collection[str] = (),
        overwrite: bool = False,
        scale: float | None = None,
        format: str | None = None,
        client: "Client | None" = None,
    ) -> Outcome:
        """Write a mask for each image that lacks an up-to-date one. A bad image does not stop the others.

        Parameters
        ----------
        inputs : Dataset, path, URL, or a list of paths or URLs
            Images, or folders of them.
        out : path or URL
            The folder to write in.
        method : str, optional
            As in `predict`.
        extras : collection of str
            Any of "overlays", "confidence", "probabilities", "instances", "areas", "objects", "polygons"
            and "per-class".
        overwrite : bool
            Whether to replace files that pottics did not write. Inputs are never replaced.
        scale : float, optional
            As in `predict`.
        format : {"png", "tiff", "zarr"}, optional
            By default PNG for a photo, TIFF for a map, a slide or a stack, and Zarr for Zarr.
        client : distributed.Client, optional
            As in `fit`.

        Returns
        -------
        Outcome
            The names that were `written`, were `up_to_date`, or `failed`.
        """
        images, resources = _inputs(inputs, self._model, out), self._resources(client)
        return prediction.predict(
            self._model,
            images,
            os.fspath(out),
            resources,
            self._outside(),
            method or self._model.config.method,
            extras=words(extras),
            overwrite=overwrite,
            scale=scale,
            format=format,
        )

    def suggest(
        self,
        inputs: Dataset | Location | Iterable[Location],
        count: int = 10,
        *,
        skip_bad: bool = False,
        client: "Client | None" = None,
    ) -> Suggestions:
        """The images or windows most worth labelling next: uncertain, and unlike each other.

        Parameters
        ----------
        inputs
            As in `write_masks`. Give those that are not labelled yet.
        count : int
            How many, at most.
        skip_bad, client
            As in `fit`.

        Returns
        -------
        list of Suggestion
            The best first. The list's `skipped` has the errors of the files that were left out.
        """
        model, images = self._model, _inputs(inputs, self._model)
        with self._resources(client).start(images) as workers:
            return suggest(model, images, count, workers, skip_bad)

    def evaluate(
        self,
        data: Dataset | Location | Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        baselines: bool = False,
        methods: Sequence[str] = (),
        report: Location | None = None,
        skip_bad: bool = False,
        client: "Client | None" = None,
    ) -> Evaluation:
        """Score on labelled images. Print the result, or index it by method.

        Parameters
        ----------
        data, masks, skip_bad, client
            As in `fit`.
        baselines : bool
            Whether to score the simpler methods too.
        methods : list of str
            What to score instead of the model's own method.
        report : path or URL, optional
            Where to write one self-contained HTML page, with the baselines and pictures of the first method.

        Returns
        -------
        Evaluation
        """
        model, baselines = self._model, baselines or report is not None
        methods = list(
            dict.fromkeys([*(words(methods) or [model.config.method]), *model.baselines * baselines])
        )
        return scoring.evaluate(
            self._model,
            _dataset(data, masks),
            self._resources(client),
            self._outside(),
            methods,
            skip_bad=skip_bad,
            report=None if report is None else files.absolute(report),
        )

    def plot(
        self, data: Dataset | Location, *, topic: int | None = None, client: "Client | None" = None
    ) -> "dict[str, Figure]":
        """Draw the Pottics paper's figures for labelled images.

        Parameters
        ----------
        data : Dataset, path or URL
            The images and their masks.
        topic : int, optional
            The topic whose segments to show. By default, the one that corrects the most pixels.
        client : distributed.Client, optional
            As in `fit`.

        Returns
        -------
        dict of str to matplotlib.figure.Figure
        """
        from pottics_dask.pipeline.evaluation.figures import draw_figures

        return draw_figures(
            self._model, _dataset(data, None), self._resources(client), self._outside(), topic
        )

    def save(self, path: Location) -> None:
        """Write the model as one file, atomically.

        Parameters
        ----------
        path : path or URL
            Any file that is there is replaced.
        """
        self._model.save(files.absolute(path))

    @classmethod
    def load(cls, path: Location, *, backbone: str | None = None, **options: Any) -> Self:
        """Open a saved model. No code in the file is run.

        Parameters
        ----------
        path : path or URL
            A file from `save` or `pottics train`.
        backbone : str or path, optional
            Another hub name or folder that holds the weights that a DINOv2 model was trained on.
        **options
            The keywords that `Segmenter` adds to `Config`, such as `store` and `workers`.

        Returns
        -------
        Segmenter

        Raises
        ------
        InputError
            If the file is missing or damaged, or needs a newer release.
        """
        model = Model.load(files.absolute(path), **{"backbone": backbone} if backbone else {})
        segmenter = cls(**dataclasses.asdict(model.config), **options)
        segmenter.model_ = model
        return segmenter

    def __repr__(self) -> str:
        """The call that makes it, without the defaults."""
        defaults = Segmenter().get_params()
        changed = {name: repr(value) for name, value in self.get_params().items()}
        keywords = [f"{name}={text}" for name, text in changed.items() if text != repr(defaults[name])]
        return f"{type(self).__name__}({', '.join(map(redact, keywords))})"

    def _repr_html_(self) -> str:
        from pottics_dask.display.pages import fragment

        return fragment("model", call=repr(self), model=getattr(self, "model_", None))

    def __sklearn_tags__(self) -> "Tags":
        from pottics_dask.estimator import tags

        return tags()

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            from pottics_dask.estimator import NotTrainedError

            raise NotTrainedError("This Segmenter is not trained. Call fit(), or use Segmenter.load().")
        return self.model_

    def _predictor(self, method: str | None, probabilities: bool, scale: float | None = None) -> Predictor:
        return Predictor(self._model, method or self._model.config.method, probabilities, scale)

    def _predict(
        self, images: Any, predictor: Predictor, unaries: Any, proposals: Any, client: "Client | None"
    ) -> Any:
        images = select_variable(images)
        if isinstance(images, list) and images and isinstance(images[0], list):  # rows of pixels
            images = np.asarray(images)
        is_stack = getattr(images, "ndim", None) == 4 and not has_named_axes(images)
        is_lazy = hasattr(images, "__dask_graph__") and (is_stack or not hasattr(images, "ndim"))
        if not (is_stack or is_lazy or isinstance(images, Dataset | list | tuple | Iterator)):
            result, note = predict_one(images, predictor, self._given(predictor.method, unaries, proposals))
            if note:
                Progress(self.verbose).say(note)
            return result
        if unaries is not None or proposals is not None:
            raise InputError("unaries= and proposals= are for one image. For more, give them to Segmenter().")
        if is_lazy:
            return predictor.predict_lazily(images, self._given(predictor.method, None, None))
        dataset = images if isinstance(images, Dataset) else Dataset.from_arrays(map(image_of, images))
        results = predictor.predict_all(dataset, self._resources(client), self._outside())
        return np.array(results) if is_stack else results

    def _given(self, method: str, unaries: Any, proposals: Any) -> OutsideInputs:
        network = self.unaries if callable(self.unaries) else None
        given = OutsideInputs(
            network if unaries is None else Source.of(unaries, "unaries"),
            None if proposals is None else Source.of(proposals, "proposals"),
        )
        self._model.require([method], unaries=given.unaries is not None, proposals=proposals is not None)
        return given

    def _outside(self) -> Outside:
        unaries = self.unaries if self.unaries is None or callable(self.unaries) else os.fspath(self.unaries)
        return Outside(unaries, None if self.proposals is None else os.fspath(self.proposals))

    def _resources(self, client: "Client | None") -> Resources:
        return Resources(os.fspath(self.store), self.workers, self.scheduler, client, self.verbose)


def _inputs(
    inputs: Dataset | Location | Iterable[Location], model: Model, output_directory: Location | None = None
) -> Dataset:
    given = [] if isinstance(inputs, Dataset | str | os.PathLike) else (inputs := list(inputs))
    if not all(isinstance(place, str | os.PathLike) for place in given):
        raise InputError("Give paths or URLs. For arrays, use predict() or Dataset.from_arrays().")
    if isinstance(inputs, Dataset):
        return inputs
    cache = Ledger(files.absolute(output_directory)).header_cache if output_directory else None
    return open_inputs(inputs, channel_names=model.channel_names, header_cache=cache)  # type: ignore[arg-type]


def _dataset(data: Dataset | Location | Iterable[Any], masks: Iterable[Any] | None) -> Dataset:
    if isinstance(data, Dataset | str | os.PathLike) != (masks is None):
        raise InputError("Give a dataset or its path alone, or a list of images with a list of masks.")
    if isinstance(data, str | os.PathLike):
        return open_dataset(data)
    return data if isinstance(data, Dataset) else Dataset.from_arrays(data, masks)
