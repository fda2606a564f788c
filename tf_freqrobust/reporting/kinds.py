"""How each kind of result is shown: its figure, what it says, and its headline figures."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from matplotlib.figure import Figure

from tf_freqrobust.reporting import charts, findings, galleries, headlines, spectra
from tf_freqrobust.reporting.runs import ByRun
from tf_freqrobust.results import Result


class Kind(NamedTuple):
    """One entry of `KINDS`: how results whose `kind` is its key are shown.

    Attributes:
        section: The part of the report that they go in. A new name makes a new part.
        draw: Draws on an empty Matplotlib figure. It gets each run's result, by the run's label.
        caption: How to read that figure.
        findings: What one result says in plain words, as `Finding`s.
        columns: One result's figures for the summary, by column. A restriction stars them.
        tiles: One result's headline figures, as `Tile`s.
        alone: Whether each run needs a figure of its own.
        tabular: Whether the report shows a table in place of the figure.
    """

    section: str = "Other results"
    draw: Callable[[Figure, ByRun], None] = charts.by_shape
    caption: str = ""
    findings: Callable[[Result], Iterable[tuple[str, str]]] = lambda _: ()
    columns: Callable[[Result], Mapping[str, float]] = lambda _: {}
    tiles: Callable[[Result], Iterable[headlines.Tile]] = lambda _: ()
    alone: bool = False
    tabular: bool = False

    @property
    def encoding(self) -> str:
        """As PNGs, the photographs would make a report too large to send by mail."""
        return "jpeg" if self.section == PICTURES else "png"


ATTACKS, FREQUENCIES, SHIFTS = "Attacks", "Frequencies", "Corruptions and unknown classes"
PICTURES, TRAINING = "Examples", "Training"

# In the order of the report.
KINDS: dict[str, Kind] = {
    "adversarial": Kind(
        ATTACKS,
        charts.bars,
        "The share of images that the model gets right as they are, and the share that stays right"
        " when an attacker may change each image within the budget epsilon. A stronger attack can"
        " only lower the second figure.",
        findings=findings.adversarial,
        columns=headlines.attack_columns,
        tiles=headlines.attack_tiles,
        tabular=True,
    ),
    "epsilon_curve": Kind(
        ATTACKS,
        charts.lines,
        "Accuracy as the attacker's budget grows. Under L-inf, 1/255 is one grey level. The"
        " later the line falls, the more robust the model. Shading is the 95% interval.",
    ),
    "bands": Kind(
        FREQUENCIES,
        spectra.bands,
        "Accuracy when the attacker may use only one band of frequencies, from coarse patterns on"
        " the left to fine ones on the right. A low bar marks a fragile band. Whiskers are 95%"
        " intervals. An attacker who may use every band does better, so no bar is the model's"
        " robust accuracy.",
        findings=findings.weakest_band,
        columns=headlines.band_columns,
    ),
    "vulnerability": Kind(
        FREQUENCIES,
        spectra.zigzag,
        "Accuracy when the attacker may use only one of the 64 frequencies of an 8 by 8 block."
        " Dips in the line and bright cells in the block mark fragile frequencies; the numbers in"
        " the cells are those on the line's axis. Shading is the 95% interval.",
        findings=findings.weakest_band,
    ),
    "noise_gradients": Kind(
        FREQUENCIES,
        spectra.noise_gradients,
        "The frequencies that the model responds to once it is under attack, and so those that the"
        " attack uses. In the map, coarse patterns are at the top left and fine ones at the bottom"
        " right. Brighter is stronger; the colours are spread evenly by rank (histogram"
        " equalisation), so take sizes from the line, which averages the map over all directions.",
    ),
    "noise_gradients_per_class": Kind(
        FREQUENCIES,
        spectra.noise_gradients_per_class,
        "The frequencies that the model responds to under attack, for each class. Coarse patterns"
        " are at the top left of each map, and brighter is stronger. Maps that look alike mean that"
        " the classes are attacked through the same frequencies.",
    ),
    "occlusion": Kind(
        FREQUENCIES,
        spectra.zigzag,
        "How far the true class's logit moves when one of the 64 frequencies is removed from the"
        " image. Peaks in the line and bright cells mark what the model relies on. Frequency 0 is"
        " each block's brightness, so it is nearly always the highest.",
    ),
    "fourier_heatmap": Kind(
        FREQUENCIES,
        spectra.fourier_heatmap,
        "Each point is the error when one wave of a fixed size is added to every image; no attacker"
        " is involved. Coarse waves are in the middle and fine ones at the edges. Bright regions"
        " are the kinds of noise that the model cannot ignore.",
    ),
    "amplitude_phase": Kind(
        FREQUENCIES,
        charts.bars,
        "An image's Fourier phase holds its outlines, and its amplitude holds its contrast and"
        " texture. Each image is mixed with one of another class and scored on its own label."
        " People follow the phase, so a model that sees as they do scores high with the image's own"
        " phase, and near zero with only its own amplitude.",
        findings=findings.amplitude_phase,
    ),
    "corruptions": Kind(
        SHIFTS,
        charts.grid,
        "Error, in percent, under each kind of everyday damage to an image, from mild (severity 1)"
        " to harsh (severity 5). Brighter is worse.",
        findings=findings.corruptions,
        columns=headlines.corruption_columns,
        tiles=headlines.corruption_tiles,
    ),
    "ood": Kind(
        SHIFTS,
        charts.grid,
        "How well the model's confidence tells its own classes from images of classes that it never"
        " saw. An AUROC of 100% is perfect and 50% is guessing. OSCR also demands the right class."
        " FPR is the share of mistakes at the stated rate of detection, so there lower is better.",
        findings=findings.ood,
        columns=lambda result: {"OOD AUROC": headlines.auroc(result)},
        tiles=headlines.ood_tiles,
        tabular=True,
    ),
    "spectrum_embedding": Kind(
        SHIFTS,
        spectra.embedding,
        "Each point is one image, placed by t-SNE near images with a similar amplitude spectrum in"
        " that range of frequencies. Where the colours mix, amplitude cannot tell those kinds of"
        " image apart. The axes, and distances between far groups, mean nothing.",
        alone=True,
    ),
    "adversarial_gallery": Kind(
        PICTURES,
        galleries.adversarial,
        "Each row is an image, named by its true class, before and after the attack. Under each is"
        " the model's answer, in bold red where it is wrong. The perturbation is amplified by the"
        " factor shown. Its spectrum has coarse patterns at the top left; brighter is stronger.",
        alone=True,
    ),
    "band_gallery": Kind(
        PICTURES,
        galleries.views,
        "Each row is an image, named by its true class, with one band of frequencies kept or"
        " removed. Under each is the model's answer, in bold red where it is wrong. Where the"
        " brightness was removed, the picture is amplified around grey so that you can see it.",
        alone=True,
    ),
    "grad_cam": Kind(
        PICTURES,
        galleries.grad_cam,
        "Bright regions are those that speak for the true class (Grad-CAM). In a robust model they"
        " stay on the object when the image is corrupted. Under each picture is the model's answer,"
        " in bold red where it is wrong.",
        alone=True,
    ),
    "phase_templates": Kind(
        PICTURES,
        galleries.templates,
        "Each row is one frequency, in cycles down and across the image. Its Fourier coefficient"
        " compares the image's sums under opposite templates: the first minus the second is the"
        " real part, and the third minus the fourth the imaginary part. Their ratio sets the phase."
        " Low frequencies compare large regions, and high ones compare texture.",
        alone=True,
    ),
    "history": Kind(
        TRAINING,
        charts.lines,
        "Accuracy after each epoch. Robust accuracy that drops suddenly while clean accuracy rises"
        " means that training collapsed. Robust accuracy here comes from a quick attack on the"
        " validation images, so a full evaluation may find less. Training accuracy is on the"
        " images trained on, and says nothing of robustness.",
        findings=findings.history,
    ),
}


def kind_of(result: Result) -> Kind:
    """A result of no known kind is drawn by its shape."""
    return KINDS.get(result.kind, Kind())


def place_of(result: Result) -> int:
    """Where it comes in the report."""
    return [*KINDS, result.kind].index(result.kind)
