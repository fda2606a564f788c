"""Keeps names that the font cannot draw from turning into boxes."""

from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams

from tf_freqrobust.reporting.runs import ByRun
from tf_freqrobust.results import Result


class Lettering:
    """Numbers such names. `key` has the name for each number."""

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}
        self._drawable = {ord("\n")}
        for family in rcParams["font.family"]:
            path = font_manager.findfont(font_manager.FontProperties(family=[family]))
            self._drawable.update(font_manager.get_font(path).get_charmap())

    @property
    def key(self) -> list[str]:
        """One sentence, or none if every name could be drawn."""
        names = ", ".join(f"{number} is {name}" for name, number in self._numbers.items())
        return [f"The figure's font lacks some letters, so {names}."] if names else []

    def name(self, name: Any) -> Any:
        if not isinstance(name, str) or self._drawable.issuperset(map(ord, name)):
            return name
        return self._numbers.setdefault(name, f"#{len(self._numbers) + 1}")

    def sentence(self, words: str) -> str:
        return " ".join(map(self.name, words.split(" ")))

    def measure(self, measure: ByRun) -> ByRun:
        """The same results, with numbers for the runs, labels and answers that need them."""
        return {self.name(run): self._result(result) for run, result in measure.items()}

    def _result(self, result: Result) -> Result:
        axes = [(name, tuple(map(self.name, labels))) for name, labels in result.axes]
        texts = {
            name: np.reshape([self.name(word) for word in array.ravel().tolist()], array.shape)
            for name, array in result.arrays.items()
            if name == "predictions"
        }
        same_texts = all(np.array_equal(texts[name], result.arrays[name]) for name in texts)
        if same_texts and axes == list(result.axes):
            return result
        return result.replace(axes=axes, arrays={**result.arrays, **texts})
