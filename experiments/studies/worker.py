"""Carries out one cell, with the library's `train` and its measures."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import tf_freqrobust as fr

from .. import options, setups
from .cells import Cell, Measurement, Pretrained, Training
from .sources import Sources
from .store import MODEL, Store

if TYPE_CHECKING:
    import keras

    from tf_freqrobust.results import Result


class Worker:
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
        values, data = cell.values, self._sources.training(cell.data)
        fr.training.train(
            functools.partial(setups.network, values, data),
            data,
            setups.recipe(values),
            self._store.folder(cell),
            augment=functools.partial(setups.augmentations, values, data),
            strategy=self._strategy,
        )

    def _measure(self, cell: Measurement) -> Sequence[Result]:
        given = dict(cell.options)
        epsilon, unknown, corrupted = (
            given.pop(n, None) for n in ("epsilon", "unknown", "corrupted")
        )
        threat = {"norm": given.pop("norm", None), "epsilon": epsilon and options.number(epsilon)}
        subject = fr.assessment.Subject(
            model=self._model(cell.model),
            data=self._sources.test(cell.model.data).subset(cell.images),
            threat=setups.threat(threat),
            ood_data=unknown and self._sources.unknown(unknown),
            corrupted_data=corrupted and self._sources.corrupted(corrupted),
            count=cell.images or sys.maxsize,
        )
        if epsilon:
            given["attack"] = _attack(given.pop("attack", "pgd"), given.pop("steps", 0))
        if "bands" in given:
            given["bands"] = [fr.Band.parse(band) for band in given["bands"]]
        if "restrict" in given:
            given["lower_epsilon"] = False
        if "wave_size" in given:
            given |= {"epsilon": given.pop("wave_size"), "step": 1}
        return fr.assessment.MEASURES[cell.measure].run(subject, **given)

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


def _attack(name: str, steps: int) -> Any:
    """PGD's steps add up to 2.5 epsilon however few they are, as its default ten do."""
    settings = {"steps": steps, "relative_step": 2.5 / steps} if steps else {}
    return getattr(fr.attacks, setups.ATTACKS[name])(**settings)
