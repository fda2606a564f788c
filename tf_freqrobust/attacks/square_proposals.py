"""What the Square attack tries: one kind of proposal for each norm, and one for bands.

Each kind holds the patches of a page of queries, drawn on the host. A side of 0 changes nothing.
"""

import functools
from typing import NamedTuple

import numpy as np
from keras import ops

from tf_freqrobust.attacks.losses import Objective
from tf_freqrobust.attacks.search import Search
from tf_freqrobust.attacks.trajectories import Best, Problem, choose
from tf_freqrobust.backend import Tensor
from tf_freqrobust.threat import Threat
from tf_freqrobust.threat.rows import dot, per_row

QUERIES_AT_ONCE = 50
_BAND_PASSES = 4  # Enough for about 85% of a band's room, at a fifth of a gradient step's cost.

Shape = tuple[int, ...]
Window = tuple[slice, slice]


class SquareState(NamedTuple):
    best: Best
    pattern: Tensor | None
    """Under a restriction: the field of signs from which the best perturbation is made."""


class _Signs(NamedTuple):
    """L-inf: a square takes a random sign in each channel. It starts from vertical stripes."""

    objective: Objective
    patches: Tensor
    passes: tuple[int, int] = (0, 1)

    @staticmethod
    def first_pattern(search: Search, rows: np.ndarray) -> np.ndarray:
        height, width, channels = search.images.shape[1:]
        stripes = np.copysign(search.threat.radius, search.uniform(rows, (1, width, channels)))
        return np.repeat(stripes, height, axis=1)

    @classmethod
    def draw(
        cls, objective: Objective, random: np.random.Generator, sides: np.ndarray, shape: Shape
    ) -> "_Signs":
        patches = np.zeros((len(sides), *shape), "float32")
        for patch, side in zip(patches, sides, strict=True):
            patch[_window(random, shape, side)] = _signs(random, shape[2])
        return cls(objective, patches)

    def step(self, problem: Problem, state: SquareState, query: Tensor) -> SquareState:
        patch = self.patches[query] * problem.geometry.radius
        tried = problem.look(self.objective, _pasted(patch, state.best.delta))
        return SquareState(choose(tried.beats(state.best), tried, state.best), None)


class _Bumps(NamedTuple):
    """L2: the mass of two windows goes into the first, as a pair of opposite bumps."""

    objective: Objective
    patches: Tensor
    receivers: Tensor
    windows: Tensor
    passes: tuple[int, int] = (0, 1)

    @staticmethod
    def first_pattern(search: Search, rows: np.ndarray) -> np.ndarray:
        height, width, channels = search.images.shape[1:]
        side = max(1, min(height, width) // 5)
        down, across = height // side, width // side
        signs = np.sign(search.uniform(rows, (down, 1, across, 1, channels + 1)))
        bumps = _bumps(side)
        tiles = np.where(signs[..., :1] > 0, bumps[:, None, :, None], bumps.T[:, None, :, None])
        grid = (tiles * signs[..., 1:]).reshape(len(rows), down * side, across * side, channels)
        spare = [(gap // 2, gap - gap // 2) for gap in (height % side, width % side)]
        return np.pad(grid, [(0, 0), *spare, (0, 0)])

    @classmethod
    def draw(
        cls, objective: Objective, random: np.random.Generator, sides: np.ndarray, shape: Shape
    ) -> "_Bumps":
        patches = np.zeros((len(sides), *shape), "float32")
        receivers, windows = np.zeros((2, len(sides), *shape[:2], 1), "float32")
        for query in np.flatnonzero(sides):
            side = min(max(3, sides[query]) | 1, *shape[:2])
            receiver, donor = _window(random, shape, side), _window(random, shape, side)
            bumps = _bumps(side).T if random.random() < 0.5 else _bumps(side)
            patches[query][receiver] = bumps[..., None] * _signs(random, shape[2])
            receivers[query][receiver] = windows[query][receiver] = windows[query][donor] = 1
        return cls(objective, patches, receivers, windows)

    def step(self, problem: Problem, state: SquareState, query: Tensor) -> SquareState:
        geometry, images = problem.geometry, problem.examples.images
        delta, windows = state.best.delta, self.windows[query]

        def mass(field: Tensor) -> Tensor:
            return ops.sum(ops.square(field), (1, 2), keepdims=True)

        def unit(field: Tensor) -> Tensor:
            return field * ops.rsqrt(mass(field) + 1e-24)

        unspent = ops.relu(geometry.radius**2 - per_row(dot(delta, delta))) / delta.shape[3]
        moved = delta * windows
        bumps = unit(self.patches[query] + unit(delta * self.receivers[query]))
        delta = delta - moved + bumps * ops.sqrt(unspent + mass(moved))
        delta = delta * ops.divide_no_nan(geometry.radius, geometry.norm.size(delta))
        tried = problem.look(self.objective, geometry.clip(images, delta))
        return SquareState(choose(tried.beats(state.best), tried, state.best), None)


class _Textures(NamedTuple):
    """Under a restriction a field of signs stands in for the gradient, and one full step along it
    is the proposal. Flat squares hold only low frequencies, so half the squares are noise."""

    objective: Objective
    patches: Tensor
    passes: tuple[int, int] = (0, 1)

    @staticmethod
    def first_pattern(search: Search, rows: np.ndarray) -> np.ndarray:
        return np.copysign(1, search.uniform(rows, search.images.shape[1:]))

    @classmethod
    def draw(
        cls, objective: Objective, random: np.random.Generator, sides: np.ndarray, shape: Shape
    ) -> "_Textures":
        patches = _Signs.draw(objective, random, sides, shape).patches
        patches[::2] *= _signs(random, *patches[::2].shape)
        return cls(objective, patches)

    def step(self, problem: Problem, state: SquareState, query: Tensor) -> SquareState:
        geometry = problem.geometry._replace(
            passes=ops.minimum(problem.geometry.passes, _BAND_PASSES)
        )
        pattern = _pasted(self.patches[query], state.pattern)
        direction = geometry.direction(pattern, geometry.position(pattern).memory).delta
        delta = geometry.project(direction * geometry.radius, problem.examples.images)
        tried = SquareState(problem.look(self.objective, delta), pattern)
        return choose(tried.best.beats(state.best), tried, state)


def for_threat(threat: Threat) -> type[_Signs] | type[_Bumps] | type[_Textures]:
    if threat.restriction:
        return _Textures
    return _Signs if threat.norm == "linf" else _Bumps


def _pasted(patch: Tensor, fields: Tensor) -> Tensor:
    """Writes a patch of signs over each field; its opposite where that would change nothing."""
    flat = ops.reshape(patch, (-1, 1))
    overlap = ops.matmul(ops.reshape(fields, (-1, flat.shape[0])), flat)
    unchanged = overlap > ops.sum(ops.square(patch)) - ops.max(ops.square(patch))
    return ops.where(ops.equal(patch, 0), fields, patch * per_row(ops.where(unchanged, -1.0, 1.0)))


def _window(random: np.random.Generator, shape: Shape, side: int) -> Window:
    top, left = (random.integers(max(0, length - side) + 1) for length in shape[:2])
    return slice(top, top + side), slice(left, left + side)


def _signs(random: np.random.Generator, *shape: int) -> np.ndarray:
    return 2 * random.integers(2, size=shape, dtype="int8") - 1


@functools.lru_cache(maxsize=64)
def _bumps(side: int) -> np.ndarray:
    """A positive bump above a negative one, of unit norm. Each is a stack of nested rectangles."""

    def bump(height: int) -> np.ndarray:
        rows, columns = np.indices((height, side))
        rings = np.maximum(abs(rows - height // 2), abs(columns - side // 2))
        heights = np.cumsum(1 / np.arange(side // 2 + 1, 0, -1) ** 2)[::-1][rings]
        return heights / (np.linalg.norm(heights) or 1)

    both = np.concatenate([bump(side // 2), -bump(side - side // 2)])
    return (both / np.linalg.norm(both)).astype("float32")
