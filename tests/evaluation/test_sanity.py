import numpy as np
import pytest

from tf_freqrobust.evaluation import sanity

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("classes", "counts", "at_chance"),
    [  # Counts are by (label, prediction).
        (2, {(0, 0): 100, (1, 0): 25}, True),
        (2, {(0, 0): 16, (1, 0): 8}, True),
        (2, {(0, 0): 98, (0, 1): 2, (1, 0): 24, (1, 1): 1}, True),
        (10, {(0, 0): 98, (0, 1): 2, (1, 0): 24, (1, 1): 1}, True),
        (10, {(3, 5): 60}, True),
        (10, {(3, 5): 500, (3, 6): 500, (4, 4): 1}, True),
        (2, {(0, 0): 90, (0, 1): 10, (1, 0): 8, (1, 1): 17}, False),
        (2, {(0, 0): 160, (0, 1): 240, (1, 1): 40}, False),
        (10, {(0, 1): 1}, False),
        (10, {(label, 9): 1 for label in range(5)}, False),
        (10, {(3, 3): 200}, False),
        (1000, {(3, 3): 500, (3, 7): 500, (4, 7): 1}, False),
        (1000, {(3, 3): 20, (3, 7): 80, (4, 4): 20, (4, 8): 80}, False),
    ],
)
def test_chance_is_judged_by_class_and_only_where_the_sample_can_tell(classes, counts, at_chance):
    labels, predicted = np.repeat(list(counts), list(counts.values()), axis=0).T
    answers = sanity.Answers(labels.tolist(), (labels == predicted).tolist(), predicted.tolist())
    assert bool(sanity.find_chance(answers, classes)) == at_chance
