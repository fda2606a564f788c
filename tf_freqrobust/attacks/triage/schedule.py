"""What Triage spends, and on which examples, stage by stage.

A pair is an example and a wrong class. Its gap is how far its logit margin still is from zero, and
its gain is how far that margin has come. Every rule compares such margins with each other, so there
is no scale to fit to a model.
"""

from typing import NamedTuple

from tf_freqrobust.attacks.square import Square
from tf_freqrobust.attacks.triage.climb import Climb

# Scout: every example gets one untargeted climb from the image, and one from far outside the ball.
NEAR_SCOUT = Climb(4)
FAR_SCOUT = Climb(10, width=6, shrinking=6)

# Sweep: the likeliest wrong classes, and those that the scout raised most, get a short climb each.
LIKELIEST_CLASSES, RISEN_CLASSES = 9, 3
SWEEP = Climb(2)


class Round(NamedTuple):
    """A pair gets `climb` if its gap is under `by_gain * gain + by_roughness * roughness`."""

    by_gain: float
    by_roughness: float
    climb: Climb


# Pursuit: each round is longer than the last, and asks for a smaller gap.
PURSUIT = (
    Round(1.5, 2.0, Climb(8)),
    Round(0.8, 2.0, Climb(12, width=3, shrinking=6)),
    Round(0.4, 2.0, Climb(20, width=8, shrinking=10)),
    Round(0.2, 0.8, Climb(30, width=2, shrinking=10)),
    Round(0.1, 0.3, Climb(50, width=4, shrinking=15)),
    Round(0.05, 0.1, Climb(100, width=1.5, shrinking=20)),
    Round(0.03, 0.05, Climb(100, width=3, shrinking=20)),
)

# Long runs: if the first gradient predicts a break and the climbs gain under this share of the
# prediction, epsilon is so large that short climbs overshoot. Their small gain then says nothing.
SHARE_OF_PREDICTION = 0.4
LONG_UNTARGETED = Climb(30)
LONG_TARGETED = Round(1.5, 0.0, Climb(30))
LONGEST = Round(0.5, 0.0, Climb(100))

# Black box: Square from the gradients' best point, and from scratch.
POLISH, FROM_SCRATCH = Square(first_share=0.03), Square()
# At each of these query counts, a search goes on only if its gap is under the given multiple of
# what it has gained since the last count.
REVIEWS = ((20, 100.0), (100, 20.0), (500, 8.0), (2000, 3.0))
# A search from scratch goes on past the first review if it has this share of the gradients' gain.
EARLY_PACE = 0.7
# A search that gains this many times as much as the gradients puts them in doubt.
OUTDONE = 1.02
# Past `MANY_QUERIES`, a search goes on only if it gains `FAR_OUTDONE` times as much as the
# gradients, or its example is suspect.
MANY_QUERIES, FAR_OUTDONE = 500, 1.15
# An example in doubt is also searched toward this many single classes, if its clean gap is under
# `NEAR` times the highest gain.
DOUBTED_TARGETS, NEAR = 3, 2.0
