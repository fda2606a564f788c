"""Draws a result, or the same measure of several runs."""

import base64
import textwrap
from collections.abc import Mapping

import matplotlib

from tf_freqrobust.reporting import canvas
from tf_freqrobust.reporting.kinds import kind_of
from tf_freqrobust.reporting.runs import ByRun, conditions, first
from tf_freqrobust.results import Result


def plot(results: Result | Mapping[str, Result]) -> canvas.Canvas:
    """Draws a result, or results of one kind by label on shared scales, as a pyplot figure.

    >>> from tf_freqrobust.results import AdversarialResult
    >>> weak = AdversarialResult(labels=[0, 1], correct=[1, 1], robust=[0, 0])
    >>> figure = plot({"standard": weak, "trained": weak.replace(robust=[1, 0])})
    >>> figure.get_suptitle().splitlines()
    ['Robust accuracy', '2 images']
    """
    from matplotlib import pyplot

    measure = {"": results} if isinstance(results, Result) else dict(results)
    sorts = {(result.kind, result.restriction) for result in measure.values()}
    if len(sorts) != 1:
        raise ValueError(
            f"`results` must share one kind and one restriction; got {sorted(map(str, sorts))}."
            " Plot them one at a time."
        )
    if len(measure) > 1 and kind_of(first(measure)).alone:
        raise ValueError(
            f"`results` of the kind {first(measure).kind!r} do not fit in one figure; got"
            f" {len(measure)}. Plot them one at a time."
        )
    figure = pyplot.figure(FigureClass=canvas.Canvas, layout="constrained")
    assert isinstance(figure, canvas.Canvas)
    _draw(figure, measure)
    width, height = figure.get_size_inches()
    lines = [first(measure).heading, *conditions(measure)]
    lines = [part for line in lines for part in textwrap.wrap(line, int(12 * width))]
    figure.set_size_inches(width, height + 0.2 * len(lines))
    figure.suptitle("\n".join(lines), size=10, color=canvas.INK, parse_math=False, usetex=False)
    return figure


def embedded(measure: ByRun) -> tuple[str, int]:
    """The measure's figure without a title, as a data URI and its width. Leaves pyplot alone."""
    figure = canvas.Canvas(layout="constrained")
    _draw(figure, measure)
    encoding = kind_of(first(measure)).encoding
    return data_uri(figure.encoded(encoding), encoding), figure.css_width


def data_uri(image: bytes, encoding: str) -> str:
    """A "png" or "jpeg" file as the source of an image in a page."""
    return f"data:image/{encoding};base64,{base64.b64encode(image).decode()}"


def _draw(figure: canvas.Canvas, measure: ByRun) -> None:
    """Sizes `figure` and draws the measure on it."""
    with matplotlib.rc_context(canvas.STYLE):
        kind_of(first(measure)).draw(figure, measure)
