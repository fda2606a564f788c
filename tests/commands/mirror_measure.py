"""A user's own measure, with its plot, finding, column and tile."""

import numpy as np

import tf_freqrobust as fr


def measure(subject):
    images, labels = subject.sample.arrays(subject.threat.value_range)
    right = np.argmax(subject.model(images[:, :, ::-1]), axis=1) == labels
    fields = {"name": "mirror", "title": "Accuracy in a mirror", "quantity": "accuracy"}
    return [fr.results.Result.from_counts(right.sum(), len(labels), **fields)]


def draw(figure, results):
    figure.set_facecolor("#123456")
    figure.add_subplot().barh(list(results), [result.values for result in results.values()])


fr.assessment.MEASURES["mirror"] = fr.assessment.Measure(measure, most=50)
fr.reporting.KINDS["mirror"] = fr.reporting.Kind(
    section="Symmetry",
    draw=draw,
    caption="Each image is flipped.",
    findings=lambda r: [fr.reporting.Finding(f"A mirror leaves {r.format(r.values)}.", r.sample)],
    columns=lambda r: {"mirrored": r.values},
    tiles=lambda r: [fr.reporting.Tile("In a mirror", r.format(r.values))],
)
