"""Carries out one cell, with the code behind `train` and `evaluate`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

import tf_freqrobust as fr

from .. import evaluate, options, train
from .cells import Cell, Measurement, Pretrained, Training
from .sources import Sources
from .store import MODEL, Store

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.data import Source
    from tf_freqrobust.results import Result


class Bench:
    """Runs cells into `store`."""

    def __init__(self, store: Store, sources: Sources, strategy: Any) -> None:
        self._store, self._sources, self._strategy = store, sources, strategy
        self._examined: dict[tuple[Any, ...], keras.Model] = {}

    def run(self, cell: Cell) -> None:
        if isinstance(cell, Training):
            self._train(cell)
            return
        with self._strategy.scope():
            results = self._measure(cell)
        for result in results:
            provenance = {**result.provenance, "model": {"name": cell.model.name}}
            result.replace(provenance=provenance).save(self._store.folder(cell))

    def _train(self, cell: Training) -> None:
        call, data = training_call(cell), self._sources.training(cell.data)
        fr.training.train(
            functools.partial(train.build_model, call, cell.network, data),
            data,
            train.recipe_of(call, cell.network),
            self._store.folder(cell),
            augment=train.augmentation(call, data),
            strategy=self._strategy,
        )

    def _measure(self, cell: Measurement) -> Sequence[Result]:
        arguments = dict(cell.options)
        if "epsilon" in arguments:
            epsilon = options.number(arguments.pop("epsilon"))
            arguments["threat"] = fr.Threat(arguments.pop("norm", "linf"), epsilon)
            arguments["attack"] = _attack(arguments.pop("attack", "pgd"), arguments.pop("steps", 0))
        if "bands" in arguments:
            arguments["bands"] = [fr.Band.parse(band) for band in arguments["bands"]]
        if "wave_size" in arguments:
            arguments["epsilon"] = arguments.pop("wave_size")
        if "unknown" in arguments:
            arguments["ood_data"] = self._sources.unknown(arguments.pop("unknown"))
        if cell.measure in ("grad_cam", "embedding"):
            arguments["count"] = cell.images
        data = self._sources.test(cell.model.data).subset(cell.images)
        if "corrupted" in arguments:
            arguments["clean_data"] = data
            data = self._sources.corrupted(arguments.pop("corrupted")).subset(cell.images)
        results = measures()[cell.measure](self._model(cell.model), data, **arguments)
        return results if isinstance(results, list) else [results]

    def _model(self, source: Training | Pretrained) -> keras.Model:
        if isinstance(source, Pretrained):
            return self._sources.pretrained()
        file = self._store.folder(source) / MODEL
        if not file.exists():
            raise ValueError(f"{file} is missing. Copy it there, or delete its folder to retrain.")
        # Weights take turns in one model of each shape, so that its attacks are compiled once.
        loaded = fr.models.load(file)
        shapes = (tuple(weight.shape) for weight in loaded.weights)
        model = self._examined.setdefault((source.network, loaded.input_shape, *shapes), loaded)
        model.set_weights(loaded.get_weights())
        return model


def training_call(cell: Training) -> options.Call:
    """The cell's flags, read as `freqrobust train` reads them."""
    values = flags.FlagValues()
    train.define(options.Definer(values))
    values(["freqrobust", *cell.arguments])
    return options.Call("train", values, [], str(cell))


def measures() -> Mapping[str, Callable[..., Any]]:
    """The library's function for each measure. A model that learned nothing is a finding too."""
    return {
        "clean": _clean_accuracy,
        "adversarial": functools.partial(fr.evaluate, allow_chance=True),
        "corruptions": functools.partial(fr.evaluate_corruptions, allow_chance=True),
        "ood": functools.partial(fr.evaluate_ood, allow_chance=True),
        "noise_gradients": fr.analysis.noise_gradient_views,
        "vulnerability": fr.analysis.vulnerability,
        "bands": fr.analysis.band_vulnerability,
        "occlusion": fr.analysis.occlusion,
        "fourier_heatmap": fr.analysis.fourier_heatmap,
        "grad_cam": fr.analysis.grad_cam,
        "embedding": fr.analysis.spectrum_embedding,
    }


def _attack(name: str, steps: int) -> Any:
    """PGD's steps add up to 2.5 epsilon however few they are, as its default ten do."""
    settings = {"steps": steps, "relative_step": 2.5 / steps} if steps else {}
    return getattr(fr.attacks, evaluate.ATTACKS[name])(**settings)


def _clean_accuracy(model: keras.Model, data: Source) -> Result:
    from tf_freqrobust.runner import Runner

    runner = Runner(model)
    batches = runner.batches(data, "Clean accuracy")
    return fr.results.Result.from_counts(
        sum(runner.judge(images).chose(labels).sum() for images, labels in batches),
        len(data),
        name="clean",
        title="Clean accuracy",
        quantity="accuracy",
        provenance={"data": data.provenance},
    )
