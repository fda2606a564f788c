"""Figures made of pictures."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from tf_freqrobust.reporting import canvas
from tf_freqrobust.reporting.runs import ByRun, first
from tf_freqrobust.results import Result

Tile = tuple[np.ndarray, str, bool]
"""A picture in [0, 1], the text under it, and whether that text is a wrong answer."""

_WRONG = "#b42318"


def views(figure: Figure, measure: ByRun) -> None:
    """Each image in each of its views, over the model's answer."""
    result = first(measure)
    _sheet(figure, result, result.axes[1].labels, _answered(result, _pictures(result)))


def adversarial(figure: Figure, measure: ByRun) -> None:
    """Each image before and after the attack, the perturbation, and its spectrum."""
    result = first(measure)
    rows = _answered(result, _pictures(result))
    changes = zip(rows, result.arrays["perturbations"], result.arrays["spectra"], strict=True)
    for row, perturbation, spectrum in changes:
        largest = np.abs(perturbation).max()
        gain = 0.5 / largest if largest else 1
        words = f"{gain:.3g} times" if largest else "unchanged"
        # Averaging would turn its fine pattern into grey, so a large one is sampled.
        step = max(1, len(perturbation) // len(row[0][0]))
        row.append((0.5 + gain * perturbation[::step, ::step], words, False))
        spectrum = canvas.shrunk(spectrum)
        # A few coefficients would otherwise take all of the colours.
        row.append((_coloured(spectrum / (np.quantile(spectrum, 0.995) or 1)), "", False))
    _sheet(figure, result, [*result.axes[1].labels, "perturbation", "its spectrum"], rows)


def grad_cam(figure: Figure, measure: ByRun) -> None:
    """Each view of each image under its class activation map."""
    result = first(measure)
    images, maps = _pictures(result), _shrunk(result.arrays["maps"])
    zoom = (1, 1, *np.divide(images.shape[2:4], maps.shape[2:]))
    maps = ndimage.zoom(maps, zoom, order=1, mode="nearest", grid_mode=True)
    rows = _answered(result, 0.5 * images + 0.5 * _coloured(maps))
    for row, original in zip(rows, images[:, 0], strict=True):
        row.insert(0, (original, "", False))
    _sheet(figure, result, ["image", *result.axes[1].labels], rows)


def templates(figure: Figure, measure: ByRun) -> None:
    """An image seen through the four templates of each frequency, over its sum under each."""
    result = first(measure)
    masked = _shrunk(result.arrays["templates"] * result.arrays["image"])[..., None]
    rows = [
        [(picture, result.format(value), False) for picture, value in zip(*row, strict=True)]
        for row in zip(masked, result.values, strict=True)
    ]
    _sheet(figure, result, result.axes[1].labels, rows)


def _shrunk(rows: np.ndarray) -> np.ndarray:
    return np.array([[canvas.shrunk(picture) for picture in row] for row in rows])


def _pictures(result: Result) -> np.ndarray:
    return _shrunk(result.arrays["images"]) / 255


def _coloured(heat: np.ndarray) -> np.ndarray:
    return np.asarray(matplotlib.colormaps[canvas.HEAT](np.clip(heat, 0, 1)))[..., :3]


def _answered(result: Result, pictures: np.ndarray) -> list[list[Tile]]:
    cells = zip(pictures, result.arrays["predictions"], ~result.arrays["correct"], strict=True)
    return [list(zip(*row, strict=True)) for row in cells]


def _sheet(figure: Figure, result: Result, columns: Sequence[str], rows: list[list[Tile]]) -> None:
    """Lays tiles out in one axes, which draws many times faster than an axes for each."""
    height, width = rows[0][0][0].shape[:2]
    inches = min(1.3, (canvas.WIDTH - 1.1) / len(columns))
    size = 0.94 * np.array([width, height]) / max(height, width)
    pitch = size[1] + 0.22 / inches
    figure.set_size_inches(1.3 + inches * len(columns), 0.5 + inches * pitch * len(rows))
    axes = figure.add_subplot()
    letters = int(inches * 16)
    for y, row in enumerate(rows):
        for x, (picture, words, is_wrong) in enumerate(row):
            top = y * pitch - size[1] / 2
            extent = (x - size[0] / 2, x + size[0] / 2, top + size[1], top)
            colour = (
                picture if picture.shape[-1] == 3 else picture.mean(-1, keepdims=True).repeat(3, -1)
            )
            axes.imshow(np.clip(colour, 0, 1), extent=extent, interpolation="antialiased")
            shortened = words if len(words) <= letters else f"{words[: letters - 1]}…"
            axes.text(
                x, top + size[1] + 0.03, shortened,
                ha="center", va="top", size=7.5, color=_WRONG if is_wrong else canvas.GREY,
                weight="bold" if is_wrong else "normal",
            )  # fmt: skip
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(pitch * len(rows) - size[1] / 2, -size[1] / 2))
    axes.set_xticks(range(len(columns)), [canvas.wrapped(name, letters - 3) for name in columns])
    names = [canvas.wrapped(str(name), 14) for name in result.axes[0].labels]
    axes.set_yticks(pitch * np.arange(len(rows)), names)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=8.5)
    axes.spines[:].set_visible(False)
