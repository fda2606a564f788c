import numpy as np
import pytest
from sklearn import metrics as sklearn

from tf_freqrobust import metrics

pytestmark = pytest.mark.once


@pytest.fixture(params=[1, 2, 7, 10**9], ids=lambda levels: f"{levels} levels")
def cases(request, rng):
    """Scores of many sizes, from all tied to all distinct."""
    sizes = [(1, 1), (1, 9), (20, 1), (20, 20), (100, 37), *rng.integers(1, 60, (10, 2))]
    return [
        (
            np.floor(request.param * rng.beta(3, 2, inside)),
            np.floor(request.param * rng.beta(2, 3, outside)),
        )
        for inside, outside in sizes
    ]


def labelled(inside, outside, positive="in"):
    is_inside = np.r_[np.ones(len(inside), bool), np.zeros(len(outside), bool)]
    scores = np.r_[inside, outside]
    return (is_inside, scores) if positive == "in" else (~is_inside, -scores)


def test_auroc_matches_scikit_learn_and_a_count_of_pairs(cases):
    for inside, outside in cases:
        pairs = np.mean([(a > b) + (a == b) / 2 for a in inside for b in outside])
        assert metrics.auroc(inside, outside) == pytest.approx(pairs)
        assert pairs == pytest.approx(sklearn.roc_auc_score(*labelled(inside, outside)))


def test_oscr_is_the_area_under_the_papers_curve(cases, rng):
    for inside, outside in cases:
        correct = rng.random(len(inside)) < 0.7
        thresholds = [np.inf, *np.unique(np.r_[inside, outside])[::-1]]
        ccr = np.array([np.mean(correct & (inside >= delta)) for delta in thresholds])
        fpr = np.array([np.mean(outside >= delta) for delta in thresholds])
        area = np.sum(np.diff(fpr) * (ccr[1:] + ccr[:-1]) / 2)
        assert metrics.oscr(inside, correct, outside) == pytest.approx(area)


@pytest.mark.parametrize("positive", ["in", "out"])
def test_aupr_matches_scikit_learn(cases, positive):
    for inside, outside in cases:
        expected = sklearn.average_precision_score(*labelled(inside, outside, positive))
        assert metrics.aupr(inside, outside, positive=positive) == pytest.approx(expected)


@pytest.mark.parametrize("positive", ["in", "out"])
@pytest.mark.parametrize("level", [0.07, 0.95, 1])
def test_fpr_matches_scikit_learn(cases, positive, level):
    for inside, outside in cases:
        fpr, tpr, _ = sklearn.roc_curve(
            *labelled(inside, outside, positive), drop_intermediate=False
        )
        found = metrics.fpr_at_tpr(inside, outside, level, positive=positive)
        assert found == pytest.approx(fpr[tpr >= level].min())


def test_infinite_scores_are_ranked():
    inside, outside = [np.inf, -np.inf], [np.inf, 0]
    assert metrics.auroc(inside, outside) == 1.5 / 4
    assert metrics.fpr_at_tpr(inside, outside) == 1
    assert metrics.aupr(inside, outside) == 0.5


def test_sets_too_large_for_a_count_of_pairs():
    scores = np.arange(300_000)
    assert metrics.auroc(scores, scores) == pytest.approx(0.5)
    assert metrics.oscr(scores, scores >= 0, scores) == pytest.approx(0.5)
    assert metrics.fpr_at_tpr(scores, scores) == pytest.approx(0.95)
    assert metrics.aupr(scores, scores) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.auroc([], [1]), "`in_scores` must hold one score"),
        (lambda: metrics.auroc([1], [[1, 2]]), "`out_scores` must hold one score"),
        (lambda: metrics.aupr([1], [np.nan]), "`out_scores` must not hold NaN"),
        (lambda: metrics.oscr([1, 2], [True], [0]), "`in_correct`"),
        (lambda: metrics.oscr([1, 2], [3, 1], [0]), "`in_correct`"),
        (lambda: metrics.fpr_at_tpr([1], [0], 95), "`tpr`"),
        (lambda: metrics.aupr([1], [0], positive="ood"), "`positive`"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
