"""The look that all figures share, and the parts that several of them use."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, FigureBase
from matplotlib.image import AxesImage
from PIL import Image

from tf_freqrobust.results import Result

WIDTH = 9.0
_DRAWN_SIDE = 256
INK, GREY = "#1d2433", "#667085"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
# In every map, bright means fragile or important.
HEAT, HEAT_REVERSED = "magma", "magma_r"

STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,  # A class called "$x$" is text.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.edgecolor": "#98a2b3",
    "axes.labelcolor": INK,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "image.interpolation": "nearest",
}


class Canvas(Figure):
    """A figure that a notebook shows once, whether or not it is the cell's last expression."""

    @property
    def css_width(self) -> int:
        """The width at which its text is as large as a page's."""
        return round(100 * self.get_figwidth())

    def encoded(self, kind: str = "png") -> bytes:
        """The figure as a "png" or a "jpeg", sharp on a dense screen."""
        buffer = io.BytesIO()
        options = {"quality": 90, "subsampling": 0} if kind == "jpeg" else {}
        self.savefig(buffer, format=kind, dpi=170, pil_kwargs=options)
        return buffer.getvalue()

    def _ipython_display_(self) -> None:
        from IPython.display import display_png
        from matplotlib import pyplot

        display_png(self.encoded(), raw=True, metadata={"width": self.css_width})
        pyplot.close(self)


def colours(count: int) -> list[Any]:
    """One colour for each of `count` series."""
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return list(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def shrunk(picture: np.ndarray) -> np.ndarray:
    """A picture or a map as float32, averaged in blocks down to about the size that is drawn.

    Matplotlib would keep several copies of each at its full size.
    """
    factor = max(1, max(picture.shape[:2]) // _DRAWN_SIDE)
    planes = np.moveaxis(np.atleast_3d(picture), -1, 0)
    small = [np.asarray(Image.fromarray(p.astype("float32")).reduce(factor)) for p in planes]
    return np.stack(small, axis=-1) if picture.ndim == 3 else small[0]


def wrapped(text: str, width: int = 24) -> str:
    """Text on at most three lines, so that a long name does not crowd out the plot."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def value_ticks(result: Result) -> ticker.Formatter:
    """Ticks in the result's unit."""
    scale, unit = (100, "%") if result.fraction else (1, "")
    return ticker.FuncFormatter(lambda value, _: f"{value * scale:.4g}{unit}")


def value_axis(axes: Axes, result: Result, log: bool = False) -> None:
    """Makes the y axis show the result's quantity, from 0 unless it is logarithmic."""
    if log:
        drawn = np.concatenate([line.get_ydata() for line in axes.lines])
        low, high = drawn.min() / 1.5, drawn.max() * 1.5
        axes.set(yscale="log", ylim=(low, high))
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else [1]))
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    elif result.fraction:
        axes.set_ylim(0, 1.08)
    axes.yaxis.set_major_formatter(value_ticks(result))
    axes.set_ylabel(result.quantity)
    axes.grid(axis="y")


def name_ticks(axis: Axis, names: Sequence[str], most: int = 24, **style: Any) -> None:
    """Labels the positions 0, 1, ... with `names`, skipping evenly if there are over `most`."""
    step = math.ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), step), names[::step], **style)


def legend(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend above the axes, of the entries that have a name."""
    named = [(handle, wrapped(name, 36)) for handle, name in entries if name]
    if named:
        handles, names = zip(*named, strict=True)
        widths = [len(name) + 8 for name in names]
        columns = len(names) if sum(widths) <= 100 else max(1, 100 // max(widths))
        axes.legend(handles, names, ncols=columns, loc="lower left", bbox_to_anchor=(0, 1))


def legend_below(figure: Figure, handles: Mapping[str, Any]) -> None:
    """One legend for all of a figure's panels."""
    place: Any = "outside lower center"  # Matplotlib takes it, but its type stubs lack it.
    figure.legend(handles.values(), list(map(wrapped, handles)), loc=place, ncols=4)


def grid_shape(count: int, most_columns: int = 4) -> tuple[int, int]:
    """The (rows, columns) of the most even grid that holds `count` panels."""
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)


def panels(figure: FigureBase, titles: Sequence[str], most_columns: int = 4) -> list[Axes]:
    """One titled panel for each of `titles`."""
    shape = grid_shape(len(titles), most_columns)
    return [
        figure.add_subplot(*shape, index + 1, title=wrapped(title))
        for index, title in enumerate(titles)
    ]


def shared_maps(
    axes: Sequence[Axes], maps: Sequence[np.ndarray], result: Result, **style: Any
) -> list[AxesImage]:
    """Draws one map in each of `axes`, all on one colour scale, with one colour bar."""
    known = np.concatenate([values[np.isfinite(values)] for values in maps])
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    if low == high:
        low, high = min(low, 0), max(high, 1)
    colour_map = HEAT_REVERSED if "accuracy" in result.quantity else HEAT
    style = {"vmin": low, "vmax": high, "cmap": colour_map} | style
    images = [panel.imshow(values, **style) for panel, values in zip(axes, maps, strict=True)]
    for panel in axes:
        panel.spines[:].set_visible(False)
    bar = axes[0].figure.colorbar(
        images[-1], ax=list(axes), label=result.quantity, format=value_ticks(result), shrink=0.9
    )
    bar.ax.spines[:].set_visible(False)
    return images


def write_cells(axes: Axes, image: AxesImage, texts: np.ndarray, size: float = 8) -> None:
    """Writes a text in each cell of a map, in whichever of black and white stands out."""
    shades = np.asarray(image.to_rgba(np.ma.asarray(image.get_array())))
    is_dark = (shades[..., :3] @ [0.3, 0.59, 0.11] < 0.55) & (shades[..., 3] > 0)
    for (row, column), text in np.ndenumerate(texts):
        colour = "white" if is_dark[row, column] else INK
        axes.text(
            column, row, text, ha="center", va="center", size=size, color=colour, in_layout=False
        )
