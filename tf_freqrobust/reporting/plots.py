"""Draws a result, or the same measure of several runs."""

import base64
import textwrap
import warnings
from collections.abc import Callable, Mapping

import matplotlib
from matplotlib.figure import Figure

from tf_freqrobust.reporting import canvas
from tf_freqrobust.reporting.kinds import kind_of
from tf_freqrobust.reporting.lettering import Lettering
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
    lettering = _draw(figure, measure, kind_of(first(measure)).draw)
    width, height = figure.get_size_inches()
    lines = list(map(lettering.sentence, [first(measure).heading, *conditions(measure)]))
    if lettering.key:
        advice = 'Add a font that has them to matplotlib.rcParams["font.family"].'
        warnings.warn(f"{lettering.key[0]} {advice}", stacklevel=2)
    lines = [part for line in lines for part in textwrap.wrap(line, int(12 * width))]
    figure.set_size_inches(width, height + 0.2 * len(lines))
    figure.suptitle("\n".join(lines), size=10, color=canvas.INK, parse_math=False, usetex=False)
    return figure


def embedded(
    measure: ByRun, draw: Callable[[Figure, ByRun], None] | None = None
) -> tuple[tuple[str, int], list[str]]:
    """The figure without a title, as a data URI and its width; and the key to any numbered names.

    It leaves pyplot alone.
    """
    figure, kind = canvas.Canvas(layout="constrained"), kind_of(first(measure))
    lettering = _draw(figure, measure, draw or kind.draw)
    image = data_uri(figure.encoded(kind.encoding), kind.encoding), figure.css_width
    figure.clear()  # Its parts refer to each other, so its pictures would stay in memory.
    return image, lettering.key


def data_uri(image: bytes, encoding: str) -> str:
    """A "png" or "jpeg" file as the source of an image in a page."""
    return f"data:image/{encoding};base64,{base64.b64encode(image).decode()}"


def _draw(
    figure: canvas.Canvas, measure: ByRun, draw: Callable[[Figure, ByRun], None]
) -> Lettering:
    """Sizes `figure` and draws the measure on it."""
    with matplotlib.rc_context(canvas.STYLE):
        lettering = Lettering()
        draw(figure, lettering.measure(measure))
    return lettering
