"""Compiles functions of a classifier once, and runs them on batches of a few fixed sizes."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import tree

from tf_freqrobust import backend
from tf_freqrobust.backend.shared import Placement
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.runner import attributes

Function = Callable[[Classifier, Any, Any], Any]


class Programs:
    """The compiled functions of one model on one set of devices."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.attributes: list[str] = []
        """The model as it was when last traced: tracing itself may change an attribute."""
        self.gradients: dict[Any, Any] = {}
        """What the examination found of the gradient, for the weights that it last saw."""
        self._compiled: dict[tuple[Function, str], _Compiled] = {}

    def run(
        self,
        function: Function,
        classifier: Classifier,
        rows: Any,
        shared: Any,
        batch_size: int,
        draws: "itertools.count[int]",
    ) -> Any:
        rows, shared = tree.map_structure(_as_leaf, (rows, shared))
        signature = (
            tree.map_structure(lambda leaf: _describe(leaf, first_axis=1), rows),
            tree.map_structure(lambda leaf: _describe(leaf, first_axis=0), shared),
            classifier,
        )
        key = (function, repr(signature))
        if key not in self._compiled:
            self._compiled[key] = _Compiled(function, classifier, rows, shared, self.placement)
        compiled, row_arrays, shared_arrays = self._compiled[key], _arrays(rows), _arrays(shared)

        batches = []
        for start, length, size in _cut(len(row_arrays[0]), self._sizes(batch_size)):
            batch = [_padded(array[start : start + length], size) for array in row_arrays]
            outputs = compiled.program(batch, shared_arrays, next(draws))
            if size not in compiled.sizes:
                compiled.sizes.add(size)
                self.attributes = attributes.snapshot(classifier.model)
            batches.append([output[:length] for output in outputs])
        joined = [np.concatenate(pieces) for pieces in zip(*batches, strict=True)]
        return _filled(compiled.outputs, joined)

    def is_pure(self, function: Function) -> bool:
        """Whether a function that has run is sure to give the same again."""
        traces = (each for key, each in self._compiled.items() if key[0] is function)
        return all(each.program.is_pure for each in traces)

    @property
    def xla_failed(self) -> bool:
        """Whether XLA could not compile some function, which now runs without it."""
        programs = (each.program for each in self._compiled.values())
        return self.placement.xla and not all(program.uses_xla for program in programs)

    def _sizes(self, batch_size: int) -> list[int]:
        """The batch sizes in use, rising. Each costs a compilation, or oneDNN a set of kernels."""
        replicas = self.placement.replicas
        most = max(1, batch_size // replicas)
        if self.placement.xla:
            most = 1 << most.bit_length() - 1
            sizes = {max(1, most // 16), max(1, most // 4), most}
        else:
            ladder = (rung << shift for shift in range(most.bit_length()) for rung in (1, 3, 5, 7))
            # With AVX2 alone, oneDNN convolves a lone image hundreds of times slower than a pair.
            least = 1 if backend.has_accelerator() else 2
            sizes = {max(least, min(size, most)) for size in ladder}
        return sorted(size * replicas for size in sizes)


class _Compiled:
    """A program over flat lists of arrays, and the structures to put them back into."""

    def __init__(
        self,
        function: Function,
        classifier: Classifier,
        rows: Any,
        shared: Any,
        placement: Placement,
    ) -> None:
        row_slots, shared_slots = _slots(rows), _slots(shared)
        self.outputs: Any = None
        self.sizes: set[int] = set()

        def flat(row_arrays: list[Any], shared_arrays: list[Any]) -> list[Any]:
            outputs = function(
                classifier, _filled(row_slots, row_arrays), _filled(shared_slots, shared_arrays)
            )
            self.outputs = _slots(outputs)
            return _arrays(outputs)

        self.program = backend.Program(flat, classifier.model, placement)


def _cut(count: int, sizes: list[int]) -> Iterator[tuple[int, int, int]]:
    """The start, length and padded size of each batch. Only the smallest is ever under 3/4 full.

    >>> list(_cut(600, [64, 256, 1024]))
    [(0, 256, 256), (256, 256, 256), (512, 64, 64), (576, 24, 64)]
    """
    start = 0
    while left := count - start:
        fitting = [size for size in sizes if 3 * size <= 4 * left] or sizes[:1]
        size = next((size for size in fitting if size >= left), fitting[-1])
        yield start, min(size, left), size
        start += min(size, left)


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape")


def _as_leaf(leaf: Any) -> Any:
    """Numbers become 32-bit arrays, so that their values never cause a compilation."""
    if isinstance(leaf, bool) or not (isinstance(leaf, int | float) or _is_array(leaf)):
        return leaf
    array = np.asarray(leaf)
    return array.astype(
        {"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype), copy=False
    )


def _describe(leaf: Any, first_axis: int) -> str:
    return f"{leaf.dtype.char}{leaf.shape[first_axis:]}" if _is_array(leaf) else repr(leaf)


def _arrays(structure: Any) -> list[Any]:
    return [leaf for leaf in tree.flatten(structure) if _is_array(leaf)]


def _slots(structure: Any) -> Any:
    return tree.map_structure(lambda leaf: ... if _is_array(leaf) else leaf, structure)


def _filled(slots: Any, arrays: list[Any]) -> Any:
    remaining = iter(arrays)
    leaves = [next(remaining) if leaf is ... else leaf for leaf in tree.flatten(slots)]
    return tree.pack_sequence_as(slots, leaves)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    return array if len(array) == size else array[np.arange(size) % len(array)]
