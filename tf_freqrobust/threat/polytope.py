"""Points that lie in both a band and an L-inf ball: a polytope for each block."""

from keras import ops

from tf_freqrobust import backend
from tf_freqrobust.backend import Tensor
from tf_freqrobust.frequency.projectors import Projector
from tf_freqrobust.threat.rows import divisor

_PULL, _RELAXATION = 0.4, 1.6


def furthest(
    band: Projector, gradient: Tensor, memory: Tensor, passes: Tensor
) -> tuple[Tensor, Tensor]:
    """The point of the unit polytope furthest along an in-band gradient, and the solver's state.

    This linear programme is solved by Douglas-Rachford splitting between the box and the band.
    Twenty passes reach about 96% of the optimum and a hundred 99%, so each step of an attack
    goes on from the `memory` of the one before.
    """
    blocks, filters = band.plan(gradient)
    pulls = [_unit(part, ops.mean) for part in blocks.split(gradient)]
    pushes = [pull * (_PULL * _RELAXATION) for pull in pulls]

    def solver_pass(_: Tensor, states: list[Tensor]) -> list[Tensor]:
        moved = []
        for part_filter, push, state in zip(filters, pushes, states, strict=True):
            boxed = _clip(state)
            moved.append(state + push + _RELAXATION * (part_filter(2.0 * boxed - state) - boxed))
        return moved

    states = backend.loop(0, passes, solver_pass, blocks.split(memory))
    # The pull only decides where no pass has run. After one, the state is far larger.
    points = [
        _unit(part_filter(_clip(state + 1e-3 * pull)), ops.max) * ops.sign(_size(pull, ops.max))
        for part_filter, pull, state in zip(filters, pulls, states, strict=True)
    ]
    return blocks.merge(points), blocks.merge(states)


def shrink(band: Projector, vectors: Tensor, radius: Tensor) -> Tensor:
    """Filters to the band, and scales down each block that leaves the ball."""
    blocks, filters = band.plan(vectors)
    parts = [apply(part) for apply, part in zip(filters, blocks.split(vectors), strict=True)]
    return blocks.merge([part * ops.minimum(radius / divisor(_size(part)), 1.0) for part in parts])


def approach(band: Projector, points: Tensor, goals: Tensor, distance: Tensor) -> Tensor:
    """Moves each block straight toward its goal, no pixel further than `distance`.

    The polytope is convex, so this needs no projection. Done pixel by pixel toward a corner of
    the plain ball, it would be the usual signed step and its clip.
    """
    blocks, _ = band.plan(points)
    gaps = blocks.split(goals - points)
    reach = blocks.merge([ops.broadcast_to(_size(gap), ops.shape(gap)) for gap in gaps])
    return points + (goals - points) * ops.minimum(distance / divisor(reach), 1.0)


def _clip(part: Tensor) -> Tensor:
    return ops.minimum(ops.maximum(part, -1.0), 1.0)


def _size(part: Tensor, reduce: Tensor = ops.max) -> Tensor:
    return reduce(ops.abs(part), axis=1, keepdims=True)


def _unit(part: Tensor, reduce: Tensor) -> Tensor:
    return part / divisor(_size(part, reduce))
