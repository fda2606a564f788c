import shutil
import subprocess

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from PIL import Image

from tests.reporting.runs import Page, attacked, bands, corruptions, history, ood
from tf_freqrobust import reporting, results
from tf_freqrobust.results import Result

pytestmark = pytest.mark.once
AWKWARD = ["<b>x</b><script>", r"$\not{math$", "{{ 7*7 }}"]
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    noted = attacked(notes=["The model's gradients are zero."], class_names=AWKWARD)
    for result in (noted, bands(), corruptions(), ood(), history()):
        result.save(folder)
    return reporting.write_report(results.load(folder), folder / "report.html", title=AWKWARD[0])


def page_of(runs, folder):
    return Page(reporting.write_report(runs, folder / "report.html").read_text("utf-8"))


def test_the_page_runs_from_findings_through_figures_and_classes_to_the_command(report):
    text = Page(report.read_text("utf-8")).text
    expected = [
        "An attack takes accuracy from 90.0% to 30.0%.",
        "The model's gradients are zero.",
        "The weakest band is 0-15.",
        "gradient 120 1,234 56",
        "Accuracy by band (restricted: perturbation in each band)",
        f"{AWKWARD[1]} 100 90.0% 30.0%",
        "freqrobust evaluate --seed=7",
        "seed: 7",
    ]
    places = [text.index(words) for words in expected]
    assert places == sorted(places)


def test_the_page_is_self_contained_and_every_figure_has_a_caption(report):
    page = Page(report.read_text("utf-8"))
    assert page.tags.count("img") == 3
    assert page.tags.count("figcaption") == page.tags.count("figure")
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)
    assert not {"script", "link", "iframe"} & set(page.tags)


def test_names_stay_text_in_the_page(tmp_path):
    runs = {name: [attacked(class_names=AWKWARD[::-1], notes=[name]), bands()] for name in AWKWARD}
    page = page_of(runs, tmp_path)
    assert "script" not in page.tags
    assert all(name in page.text for name in AWKWARD)


def test_names_stay_text_in_plots():
    result = attacked(class_names=AWKWARD, setting=AWKWARD[1]).per_class()
    figure = reporting.plot({"_first": result, AWKWARD[1]: result})
    figure.encoded()
    shown = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert len(shown) >= 3
    assert not any(text.get_parse_math() for text in shown)


def test_a_restricted_result_is_never_headed_robust_accuracy(tmp_path):
    result = attacked(restriction="gradient in band 0-15")
    above_the_glossary = page_of(result, tmp_path).text.split("Terms Attack A search")[0]
    assert "robust accuracy" not in above_the_glossary.lower()
    assert above_the_glossary.count("gradient in band 0-15") >= 4
    words = " ".join(text.get_text() for text in result.plot().findobj(Text))
    assert "gradient in band 0-15" in words and "robust" not in words.lower()


def test_compared_maps_share_one_colour_scale():
    figure = reporting.plot({"a": corruptions(), "b": corruptions(offset=25)})
    assert [image.get_clim() for axes in figure.axes for image in axes.images] == [(0.05, 0.95)] * 2


def test_runs_need_not_have_the_same_measures_classes_or_epochs(tmp_path):
    runs = {
        "a": [attacked(), history(), corruptions()],
        "b": [attacked(class_names=["cat", "bird"], setting="L2 1"), history(1), ood()],
    }
    text = page_of(runs, tmp_path).text
    assert "measured under different settings" in text
    assert "a: L-inf 0.1, Triage; 200 images b: L2 1; 200 images" in text
    assert "dog 90.0 → 30.0 n/a" in text


def test_compared_histories_get_a_panel_for_each_measure():
    clean, robust = reporting.plot({"a": history(), "b": history(2)}).axes
    assert [len(line.get_xdata()) for line in clean.lines] == [3, 2]
    assert [line.get_ydata().tolist() for line in robust.lines] == [[0.5, 0.1], [0.5]]


def test_bars_and_lines_show_the_values():
    (axes,) = bands().plot().axes
    np.testing.assert_allclose([bar.get_height() for bar in axes.patches], bands().values)
    (axes,) = history().plot().axes
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[2, 0.5], [3, 0.1]])


@pytest.mark.parametrize("shape", [(), (1,), (70,), (3, 200), (2, 3, 4)])
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_result_of_any_shape_draws_itself(shape, value):
    axes = [(f"axis {i}", [f"n{j}" for j in range(size)]) for i, size in enumerate(shape)]
    values = np.full(shape, value)
    result = Result(name="own", title="Own", quantity="size", values=values, axes=axes, count=1)
    figure = result.plot()
    figure.draw_without_rendering()
    assert len(figure.axes[0].patches) == values.size or figure.axes[0].images


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ({}, "at least one"),
        ("runs/a", "results.load"),
        ({"a": "runs/a"}, "results.load"),
        ([attacked(), attacked()], "different names"),
    ],
)
def test_bad_runs_are_refused(runs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        reporting.write_report(runs, tmp_path / "report.html")


def test_different_restrictions_do_not_share_a_plot():
    with pytest.raises(ValueError, match="one restriction"):
        reporting.plot({"a": attacked(), "b": attacked(restriction="gradient in band 5")})


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_chromium_shows_the_page_and_its_figures(report, tmp_path):
    shot = tmp_path / "page.png"
    flags = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", "--dump-dom"),
        *(f"--user-data-dir={tmp_path}", f"--screenshot={shot}", "--window-size=1000,4000"),
    ]
    browser = subprocess.run(
        [CHROMIUM, *flags, report.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    assert "The weakest band is 0-15." in Page(browser.stdout).text
    assert "CONSOLE" not in browser.stderr
    # Only the corruption map holds the colour map's palest yellow.
    pixels = np.asarray(Image.open(shot).convert("RGB"), int)
    assert (np.abs(pixels - [252, 253, 191]).max(axis=-1) < 3).sum() > 1000
