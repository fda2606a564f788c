"""Figures over frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tf_freqrobust.reporting import canvas, charts
from tf_freqrobust.reporting.runs import ByRun, first
from tf_freqrobust.results import Result

_MOST_CLASSES, _MOST_COMPARED_CLASSES = 20, 10


def bands(figure: Figure, measure: ByRun) -> None:
    """Bars by band, over a picture of what each band's patterns look like."""
    result = first(measure)
    same_bands = all(other.axes == result.axes for other in measure.values())
    if "examples" not in result.arrays or not same_bands or len(result.values) > 8:
        charts.bars(figure, measure)
        figure.axes[0].set_xlabel(result.axes[0].name)
        return
    figure.set_size_inches(canvas.WIDTH, 3.9)
    above, below = figure.subplots(2, height_ratios=[4, 1])
    charts.draw_bars(above, measure)
    below.set(xlim=above.get_xlim(), ylim=(0, 1))
    below.axis("off")
    below.text(0, 0.5, "noise in\nthis band", ha="right", va="center", transform=below.transAxes)
    for index, example in enumerate(result.arrays["examples"]):
        inset = below.inset_axes((index - 0.4, 0, 0.8, 1), transform=below.transData)
        inset.imshow(example, cmap="gray")
        inset.axis("off")


def zigzag(figure: Figure, measure: ByRun) -> None:
    """The 64 frequencies as a line in zigzag order, and in their places in the 8x8 block."""
    result = first(measure)
    line, panels = _line_and_panels(figure, measure)
    is_log = not result.fraction and all(np.all(r.values > 0) for r in measure.values())
    canvas.legend(line, charts.draw_lines(line, measure, log=is_log))
    line.set(xlim=(-0.5, 63.5), xticks=[*range(0, 64, 8), 63])
    line.set_xlabel("frequency, in zigzag order from coarse to fine")
    layout = result.arrays["layout"]
    scale: dict[str, Any] = {"norm": "log"} if is_log else {}
    images = canvas.shared_maps(
        panels, [r.values[layout] for r in measure.values()], result, **scale
    )
    for axes, image in zip(panels, images, strict=True):
        canvas.write_cells(axes, image, layout, size=7)
    _label_corners(panels)


def noise_gradients(figure: Figure, measure: ByRun) -> None:
    """Radial profiles, and the spectra with their histogram equalised."""
    line, panels = _line_and_panels(figure, measure)
    entries = [
        (line.plot(result.arrays["radii"], result.arrays["profile"], color=colour)[0], run)
        for (run, result), colour in zip(measure.items(), canvas.colours(len(measure)), strict=True)
    ]
    is_log = all(np.all(result.arrays["profile"] > 0) for result in measure.values())
    canvas.value_axis(line, first(measure), is_log)
    line.set_xlabel("frequency, in cycles per pixel from coarse to fine")
    canvas.legend(line, entries)
    _equalised(panels, [result.values for result in measure.values()], first(measure))
    _label_corners(panels)


def noise_gradients_per_class(figure: Figure, measure: ByRun) -> None:
    """Spectra of the classes with the most images: a grid for one run, else a row for each run."""
    result, is_alone = first(measure), len(measure) == 1
    order = np.argsort(-result.arrays["images"], kind="stable")
    shown = np.sort(order[: _MOST_CLASSES if is_alone else _MOST_COMPARED_CLASSES])
    rows, columns = canvas.grid_shape(len(shown), 5) if is_alone else (len(measure), len(shown))
    side = min(1.7, (canvas.WIDTH - 1.4) / columns)
    figure.set_size_inches(1.4 + side * columns, max(2.2, 0.5 + (side + 0.15) * rows))
    panels, maps = [], []
    for row, (run, own) in enumerate(measure.items()):
        spectra = dict(zip(own.axes[0].labels, own.values, strict=True))
        for column, index in enumerate(shown):
            name = result.axes[0].labels[index]
            if name in spectra:
                axes = figure.add_subplot(rows, columns, row * columns + column + 1)
                axes.set(xticks=[], yticks=[], ylabel="" if column else canvas.wrapped(run, 14))
                axes.set_title("" if row else canvas.wrapped(name, int(12 * side)), size=8.5)
                panels.append(axes)
                maps.append(spectra[name] if row else own.values[index])
    _equalised(panels, maps, result)
    if len(shown) < len(result.values):
        figure.supxlabel(f"{len(shown)} of {len(result.values)} classes", size=9, color=canvas.GREY)


def fourier_heatmap(figure: Figure, measure: ByRun) -> None:
    """Error over the Fourier plane, with zero frequency in the middle."""
    rows, columns = canvas.grid_shape(len(measure))
    figure.set_size_inches(
        min(canvas.WIDTH, 2 + 3.2 * columns), rows * (3.9 if columns < 3 else 0.9 + 7 / columns)
    )
    panels = canvas.panels(figure, list(measure))
    images = canvas.shared_maps(panels, [r.values for r in measure.values()], first(measure))
    for index, (axes, result) in enumerate(zip(panels, measure.values(), strict=True)):
        (top, bottom), (left, right) = (_edges(axis.labels) for axis in result.axes)
        images[index].set_extent((left, right, bottom, top))
        axes.locator_params(integer=True, nbins=5)
        axes.set(xlim=(left, right), ylim=(bottom, top))
        axes.set_xlabel("cycles across the image")
        axes.set_ylabel("" if index % columns else "cycles down the image")


def _edges(centres: Sequence[int]) -> tuple[float, float]:
    half = (centres[1] - centres[0]) / 2 if len(centres) > 1 else 0.5
    return centres[0] - half, centres[-1] + half


def embedding(figure: Figure, measure: ByRun) -> None:
    """One scatter plot for each frequency range, with a colour for each kind of image."""
    result = first(measure)
    ranges, groups = result.axes[0].labels, result.axes[1].labels
    figure.set_size_inches(canvas.WIDTH, 3.5)
    for axes, points in zip(canvas.panels(figure, ranges), result.values, strict=True):
        # Hollow markers of different shapes stay visible where two kinds coincide.
        handles = [
            axes.scatter(x, y, s=16, marker=marker, fc="none", ec=colour, lw=0.8, alpha=0.8)
            for (x, y), marker, colour in zip(points.mT, "os^D", canvas.colours(4), strict=False)
        ]
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    canvas.legend_below(figure, dict(zip(groups, handles, strict=True)))


def _line_and_panels(figure: Figure, measure: ByRun) -> tuple[Axes, list[Axes]]:
    """Axes for a line, and a panel for each run: beside it for one run, below it for more."""
    if len(measure) == 1:
        figure.set_size_inches(canvas.WIDTH, 3.2)
        line, panel = figure.subplots(1, 2, width_ratios=[5, 3])
        return line, [panel]
    rows, columns = canvas.grid_shape(len(measure))
    heights = [3.0, rows * min(3.0, 0.6 + 7.2 / columns)]
    figure.set_size_inches(canvas.WIDTH, sum(heights))
    places = figure.add_gridspec(2, height_ratios=heights)
    above, below = figure.add_subfigure(places[0]), figure.add_subfigure(places[1])
    return above.add_subplot(), canvas.panels(below, list(measure))


def _label_corners(panels: Sequence[Axes]) -> None:
    for axes in panels:
        axes.set(xticks=[], yticks=[], xlabel="finer across →")
    panels[0].set_ylabel("← finer down")


def _equalised(panels: Sequence[Axes], spectra: Sequence[np.ndarray], result: Result) -> None:
    """Colours spectra by rank, on one scale, after dividing each by its own mean.

    Gradients of different models differ a hundredfold in size, which would hide their shapes.
    """
    relative = [canvas.shrunk(spectrum / (spectrum.mean() or 1)) for spectrum in spectra]
    pooled = np.sort(np.concatenate([spectrum.ravel() for spectrum in relative]))
    ranks = [np.searchsorted(pooled, spectrum) / pooled.size for spectrum in relative]
    legend = result.replace(quantity="relative to the mean")
    images = canvas.shared_maps(panels, ranks, legend, vmin=0, vmax=1)
    levels = np.linspace(0, 1, 5)
    if bar := images[-1].colorbar:
        bar.set_ticks(list(levels), labels=[f"{q:.2g}" for q in np.quantile(pooled, levels)])
