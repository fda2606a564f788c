"""Made-up results, and the text that a reader of a page would see."""

import html.parser

import numpy as np

from tf_freqrobust.results import AdversarialResult, Result

THREAT = {"norm": "linf", "epsilon": 0.1}


def attacked(correct=180, robust=60, count=200, **fields):
    index = np.arange(count)
    defaults = {
        "setting": "L-inf 0.1, Triage",
        "class_names": ["cat", "dog"],
        "stages": [("gradient", correct - robust, 1234, 56)],
        "provenance": {"threat": THREAT, "seed": 7, "command": "freqrobust evaluate --seed=7"},
    }
    return AdversarialResult(
        labels=index % 2, correct=index < correct, robust=index < robust, **defaults | fields
    )


def bands(survivors=(70, 120, 160, 170), count=200, **fields):
    defaults = {
        "name": "bands",
        "kind": "bands",
        "title": "Accuracy by band",
        "quantity": "accuracy",
        "axes": [("band", ["0-15", "16-31", "32-47", "48-63"])],
        "baseline": 0.9,
        "restriction": "perturbation in each band",
        "setting": "L-inf 0.1, PGD",
        "provenance": {"threat": THREAT},
    }
    return Result.from_counts(survivors, count, **defaults | fields)


def corruptions(offset=0):
    return Result.from_counts(
        np.array([[10, 20], [50, 70], [30, 40], [5, 5]]) + offset,
        100,
        name="corruptions",
        title="Error under corruptions",
        quantity="error",
        axes=[("corruption", ["fog", "shot_noise", "snow", "contrast"]), ("severity", [1, 5])],
        baseline=0.05,
    )


def ood():
    return Result(
        name="ood",
        title="Detection of unknown classes",
        quantity="value",
        fraction=True,
        values=[[0.6, 0.81], [0.62, 0.83]],
        axes=[("score", ["maximum probability", "maximum logit"]), ("metric", ["OSCR", "AUROC"])],
        count=200,
    )


def history(epochs=3):
    return Result(
        name="history",
        title="Training history",
        quantity="accuracy",
        fraction=True,
        values=[[0.7, np.nan], [0.8, 0.5], [0.9, 0.1]][:epochs],
        axes=[("epoch", range(1, epochs + 1)), ("measure", ["clean", "robust"])],
        count=100,
        provenance={"best_epoch": 2},
    )


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.pieces = [], [], []
        self.feed(source)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)
