import base64
import io
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tests.reporting.runs import Page
from tf_freqrobust.assessment import MEASURES, Measure

THREAT, FGSM = fr.Threat("linf", 10.25 / 255), fr.attacks.FGSM()


@pytest.fixture
def given(colours):
    return fr.models.load(colours / "model.keras"), fr.data.load(colours / "data.npz")


def only(monkeypatch, **measures):
    """Leaves "adversarial" and these in the registry."""
    for name in MEASURES.keys() - {"adversarial"}:
        monkeypatch.delitem(MEASURES, name)
    for name, run in measures.items():
        monkeypatch.setitem(MEASURES, name, Measure(run))


@pytest.fixture(autouse=True)
def registries_in_their_order():
    before = dict(MEASURES), dict(fr.reporting.KINDS)
    yield
    for registry, entries in zip((MEASURES, fr.reporting.KINDS), before, strict=True):
        registry.clear()
        registry.update(entries)


@pytest.mark.once
def test_the_function_and_the_command_agree(freqrobust, colours, given):
    flags = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}", "--seed=3"]
    flags += ["--epsilon=10.25/255", "--attack=fgsm", "--samples=40", "--output_dir=a/run"]
    freqrobust("evaluate", *flags, "--measures=adversarial,occlusion")
    returned = fr.assess(
        *given, THREAT, ["adversarial", "occlusion"], 40, "b/run", attack=FGSM, seed=3
    )
    for results in (returned, fr.results.load("b/run")):
        assert {name: str(r) for name, r in results.items()} == {
            name: str(r) for name, r in fr.results.load("a/run").items()
        }
    # Only the model's name and the command differ, and the next steps, which follow from that.
    pages = (Path(f"{run}/run/report.html").read_text("utf-8") for run in "ab")
    first, second = (page.split("<nav>")[1].split('<section id="provenance">')[0] for page in pages)
    first, second = (
        re.sub(r'(?s)<section id="steps">.*?</section>', "", p) for p in (first, second)
    )
    assert first == second and "data:image/png" in first
    assert Path("a/run/summary.csv").read_bytes() == Path("b/run/summary.csv").read_bytes()


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_arrays_in_any_range_give_the_closed_form(colours, given, low, high, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = given
    threat = THREAT.replace(value_range=(low, high))
    names = ["adversarial", "occlusion"]
    results = fr.assess(model, data.arrays((low, high)), threat, names, "all", attack=FGSM)
    expected = np.load(colours / "leads.npy") > 20.5
    np.testing.assert_array_equal(results["adversarial"].robust, expected)
    occlusion = fr.analysis.occlusion(model, data, value_range=(low, high))
    np.testing.assert_allclose(results["occlusion"].values, occlusion.values, atol=1e-4)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_every_default_measure_takes_a_model_as_the_keras_tutorials_write_it(given):
    layers = keras.layers
    convolution = layers.Conv2D(3, 1, use_bias=False)
    inside = [layers.RandomFlip(), layers.Rescaling(1 / 255), convolution]
    head = [layers.GlobalMaxPooling2D(), layers.Softmax()]
    model = keras.Sequential([keras.Input((16, 16, 3)), *inside, *head])
    convolution.set_weights([10 * np.eye(3)[None, None]])
    images, labels = given[1].subset(12).arrays((0, 255))
    threat = THREAT.replace(value_range=(0, 255))
    results = fr.assess(model, (images, labels), threat, attack=FGSM, ood_data=images * 0 + 90)
    assert len(results) == 17 and not results["adversarial"].provenance.get("left_out")
    assert results["adversarial"].clean_accuracy == 1 - results["corruptions"].baseline == 1


@pytest.mark.once
def test_a_users_measure_is_in_the_report(freqrobust, colours, monkeypatch):
    monkeypatch.delitem(sys.modules, "mirror_measure", raising=False)
    flags = [f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
    flags += [f"--import_module={Path(__file__).with_name('mirror_measure.py')}"]
    freqrobust("evaluate", *flags, "--measures=mirror", "--output_dir=out")
    source = Path("out/report.html").read_text("utf-8")
    for words in ("In a mirror 100.0%", "A mirror leaves 100.0%.", "Symmetry", "image is flipped"):
        assert words in Page(source).text
    assert Path("out/summary.csv").read_text().split()[:2] == ["run,mirrored", "out,100.0%"]
    plot = base64.b64decode(re.search(r"base64,([^\"]+)", source)[1])
    assert Image.open(io.BytesIO(plot)).convert("RGB").getpixel((0, 0)) == (0x12, 0x34, 0x56)


@pytest.mark.once
def test_only_what_does_not_apply_is_left_out(given, tmp_path, monkeypatch):
    def inapplicable(_):
        raise fr.errors.NotApplicable("The model has no <wings>.")

    def faulty(_):
        raise ValueError("A fault.")

    only(monkeypatch, flying=inapplicable)
    assert list(fr.assess(*given, THREAT, output_dir=tmp_path, attack=FGSM)) == ["adversarial"]
    again = fr.reporting.write_report(fr.results.load(tmp_path), tmp_path / "again.html")
    for page in (tmp_path / "report.html", again):
        assert "Not measured flying: The model has no <wings>." in Page(page.read_text()).text
    with pytest.raises(fr.errors.NotApplicable, match="Cannot measure flying"):
        fr.assess(*given, THREAT, ["flying"])
    only(monkeypatch, flying=faulty)
    with pytest.raises(ValueError, match="A fault"):
        fr.assess(*given, THREAT, attack=FGSM)


@pytest.mark.once
def test_it_resumes_only_the_same_call(given, tmp_path, capsys):
    model, data = given
    images, labels = data.arrays()
    call = {"model": model, "data": (images, labels), "threat": THREAT, "attack": FGSM}
    call |= {"measures": ["adversarial"], "output_dir": tmp_path}
    first = fr.assess(**call)
    assert str(fr.assess(**call)) == str(first)
    assert "Already done: adversarial" in capsys.readouterr().out
    changed = images.copy()
    changed[1, 0, 0, 0] = 0
    others = {
        "data": (changed, labels),
        "model": keras.Sequential([model, keras.layers.Rescaling(2)]),
        "threat": THREAT.replace(band=fr.Band.parse("0")),
        "attack": None,
        "samples": 30,
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=f"other settings: {name}"):
            fr.assess(**call | {name: other})


@pytest.mark.once
@pytest.mark.parametrize(
    "wrong",
    [
        {"measures": ["band"]},
        {"measures": []},
        {"samples": 0},
        {"samples": {"bands": 5}},
        {"threat": 0.1},
        {"bands": "0-15"},
        {"restrict": "both"},
        {"epsilons": [0.1]},
    ],
)
def test_bad_arguments_are_named_before_any_work(given, wrong, tmp_path):
    call = {"threat": THREAT, "measures": ["adversarial"], "output_dir": tmp_path / "out"}
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}`"):
        fr.assess(*given, **call | wrong)
    assert not list(tmp_path.iterdir())


class Opaque(keras.Layer):
    """The colours' means, computed outside the backend as a TFLite model's outputs are."""

    def call(self, images):
        import tensorflow as tf

        means = tf.numpy_function(lambda x: x.mean(axis=(1, 2)), [images], "float32", False)
        return tf.ensure_shape(tf.stop_gradient(means), (None, 3))


@pytest.mark.tensorflow
def test_without_any_gradient_the_sweeps_are_left_out_and_the_figure_says_so(
    given, tmp_path, monkeypatch
):
    sweeps = {"bands", "vulnerability", "noise_gradients"}
    only(monkeypatch, **{name: MEASURES[name].run for name in sweeps})
    model, attack = keras.Sequential([keras.Input((16, 16, 3)), Opaque()]), fr.attacks.Square(20)
    results = fr.assess(model, given[1], THREAT, None, 10, tmp_path, attack=attack)
    assert results["adversarial"].restriction == fr.results.BLACK_BOX_ONLY
    assert results["adversarial"].provenance["left_out"].keys() == sweeps - {"bands"}
    assert "black-box only" in results["bands"].heading  # Square needs no gradient.
    text = Page((tmp_path / "report.html").read_text("utf-8")).text
    assert "Black-box only: accuracy" in text and "Not measured" in text


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_surrogate_reaches_every_measure_that_attacks(given):
    attacking = "adversarial,bands,vulnerability,noise_gradients,epsilon_curve,galleries,embedding"
    model = keras.Sequential([keras.Input((16, 16, 3)), Opaque()])
    call = {"threat": THREAT, "measures": attacking.split(","), "samples": 6, "attack": FGSM}
    expected = fr.assess(*given, **call)
    found = fr.assess(model, given[1], surrogate=given[0], **call)
    for name in expected.keys() - {"spectrum_embedding"}:
        np.testing.assert_allclose(found[name].values, expected[name].values, atol=1e-4)


@pytest.mark.once
def test_the_command_attacks_through_its_surrogate_and_notices_another(freqrobust, colours, given):
    keras.Sequential([given[0], keras.layers.Rescaling(-1)]).save("second.keras")
    command = ["evaluate", f"--model={colours / 'model.keras'}", f"--data={colours / 'data.npz'}"]
    command += ["--surrogate=second.keras", "--measures=adversarial", "--attack=fgsm"]
    freqrobust(*command, "--output_dir=out")
    result = fr.results.load("out")["adversarial"]
    assert "no more than noise" in " ".join(result.notes)  # Its gradients point the wrong way.
    assert result.provenance["surrogate"]["name"] == "second.keras"
    given[0].save("second.keras")
    assert "--surrogate's hash was" in freqrobust(*command, "--output_dir=out", status=1).err
