import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from PIL import Image

import tf_freqrobust as fr
from tests import linear
from tf_freqrobust import Band, Threat
from tf_freqrobust.attacks import PGD, Attack

EXACT = PGD(loss="margin", target_classes=3)


@pytest.fixture(scope="module")
def case():
    return linear.Case(count=150)


@pytest.fixture(scope="module")
def threat(case):
    return Threat("linf", case.split()[0])


def test_every_spelling_of_labels_and_range_gives_the_exact_set(case, threat):
    expected = case.split()[1] > 1
    for labels in case.labels[:, None].astype("uint8"), np.eye(4)[case.labels], list(case.labels):
        result = fr.evaluate(case.model, (case.images, labels), threat, EXACT)
        np.testing.assert_array_equal(result.robust, expected)
    assert (result.clean_accuracy, result.robust_accuracy) == (1, expected.mean())
    by_class = [expected[case.labels == label].mean() for label in range(4)]
    np.testing.assert_allclose(result.per_class().values[:, 1], by_class)

    model = linear.linear_model(case.weights / 255, -case.weights.sum(axis=(1, 2, 3)) / 2)
    data = 255 * case.images, case.labels
    result = fr.evaluate(model, data, threat.replace(value_range=(0, 255)), EXACT)
    np.testing.assert_array_equal(result.robust, expected)


@pytest.mark.tensorflow
def test_a_dataset_gives_the_same_as_arrays(case, threat):
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices(case.data).batch(7)

    def only_once():
        parts = iter(list(batches))
        return tf.data.Dataset.from_generator(lambda: parts, output_signature=batches.element_spec)

    result = fr.evaluate(case.model, only_once(), threat, EXACT)
    np.testing.assert_array_equal(result.robust, case.split()[1] > 1)
    views = fr.analysis.noise_gradient_views(case.model, only_once(), threat)
    scores = fr.evaluate_ood(case.model, only_once(), only_once()).arrays
    assert views[0].count == len(scores["in_correct"]) == len(case.labels)
    assert scores["in_scores"].shape == scores["out_scores"].shape


@pytest.mark.tensorflow
@pytest.mark.parametrize("batch", [None, 7])
def test_a_datasets_one_hot_labels_may_not_be_wider_than_the_model(case, threat, batch):
    import tensorflow as tf

    def evaluate(columns):
        dataset = tf.data.Dataset.from_tensor_slices((case.images, np.eye(columns)[case.labels]))
        return fr.evaluate(case.model, dataset.batch(batch) if batch else dataset, threat, EXACT)

    np.testing.assert_array_equal(evaluate(4).robust, case.split()[1] > 1)
    with pytest.raises(ValueError, match=r"than the 4 classes\. Got 5"):
        evaluate(5)


def test_one_image_and_none_correct(case, threat):
    assert fr.evaluate(case.model, (case.images[:1], case.labels[:1]), threat, PGD()).count == 1
    wrong = (case.labels[:5] + 1) % 4
    assert fr.evaluate(case.model, (case.images[:5], wrong), threat).robust.tolist() == [False] * 5
    np.testing.assert_array_equal(
        fr.perturb(case.model, case.images[:5], wrong, threat), case.images[:5]
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x[:0], y[:0]), "empty"),
        (lambda x, y: ((x * 255).astype("uint8"), y), "Divide them by 255"),
        (lambda x, y: (x * np.nan, y), "NaN"),
        (lambda x, y: (x, y + 1), "from 0 to 3"),
        (lambda x, y: (x, np.eye(5)[y]), "than the 4 classes. Got 5"),
        (lambda x, y: (x[:, :4], y), r"takes images of shape \(8, 16, 1\)"),
        (lambda x, y: (x, np.roll(y, 1)), "value range.*normalisation.*class order"),
    ],
)
def test_bad_data_is_refused(case, threat, spoil, message):
    with pytest.raises(ValueError, match=message):
        fr.evaluate(case.model, spoil(*case.data), threat, PGD())


def test_a_ring_beyond_the_images_frequencies_is_refused(case, threat):
    with pytest.raises(ValueError, match="holds no frequency of 8x16"):
        fr.evaluate(case.model, case.data, threat.replace(band=Band.radial(9, 16)))


def test_chance_can_be_allowed(case, threat):
    labels = np.roll(case.labels, 1)
    result = fr.evaluate(case.model, (case.images, labels), threat, PGD(), allow_chance=True)
    np.testing.assert_array_equal(result.correct, labels == case.labels)


def test_a_restricted_result_says_so_and_reports_the_energy_that_reached_the_image(case, threat):
    threat = threat.replace(gradient_band=Band.parse("16-31"))
    result = fr.evaluate(case.model, case.data, threat, PGD())
    assert "robust accuracy" not in str(result).lower()
    assert "16-31" in result.heading
    delta = fr.perturb(case.model, *case.data, threat) - case.images
    share = (linear.band_filter(delta, range(16, 32)) ** 2).sum() / (delta**2).sum()
    assert result.in_band_energy == pytest.approx(share, rel=1e-4)
    assert share < 0.95


def test_the_curve_is_exact_and_reuses_smaller_epsilons(case, threat):
    epsilon, needed = case.split()
    factors = np.array([0, 0.5, 1, 2])
    curve = fr.epsilon_curve(case.model, case.data, threat, epsilon * factors[::-1], EXACT)
    np.testing.assert_allclose(curve.values, (needed > factors[:, None]).mean(axis=1))
    assert curve.provenance["stages"]["PGD"][0] == (needed < 2).sum()


def test_fifty_calls_compile_a_bounded_number_of_times_and_the_model_is_let_go(rng):
    case, traces = linear.Case(count=9), []
    case.model.layers[-1].activation = lambda z: traces.append(type(z).__name__) or z
    for index in range(50):
        threat = Threat("l2", rng.uniform(0.1, 1), band=Band.zigzag(rng.choice(64, 5)))
        attack = PGD(steps=1 + index % 3, relative_step=rng.uniform(0.1, 1))
        fr.evaluate(case.model, case.data, threat, attack, batch_size=int(rng.integers(2, 8)))
    compiled = [kind for kind in traces if kind not in ("EagerTensor", "ArrayImpl")]
    assert 0 < len(compiled) <= 8

    model = weakref.ref(case.model)
    del case
    gc.collect()
    assert model() is None


def test_an_interrupted_evaluation_goes_on_and_refuses_another(case, threat, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_freqrobust.runner.runner._LARGEST_POOL", 64)
    attacked, stop_at = [], [64]

    class Interrupted(Attack):
        def run(self, search):
            if search.first_index in stop_at:
                raise KeyboardInterrupt
            attacked.append(search.first_index)
            PGD(steps=1).run(search)

        def __repr__(self):
            return "Interrupted()"

    def evaluate(data=case.data, threat=threat, checkpoint=tmp_path / "progress.npz"):
        return fr.evaluate(
            case.model, data, threat, Interrupted(), checkpoint=checkpoint, batch_size=16
        )

    with pytest.raises(KeyboardInterrupt):
        evaluate()
    stop_at.clear()
    resumed = evaluate()
    assert attacked == [0, 64, 128]
    alone = evaluate(checkpoint=None)
    np.testing.assert_array_equal(resumed.robust, alone.robust)
    assert resumed.stages == alone.stages
    for change in {"threat": Threat("linf", 0.3)}, {"data": (case.images[::-1], case.labels[::-1])}:
        with pytest.raises(ValueError, match="another evaluation"):
            evaluate(**change)


def test_pngs_stay_in_the_ball_and_are_judged_as_saved(case, tmp_path):
    images = np.rint(case.images * 255).astype("float32") / 255
    labels = linear.outputs(case.model, images).argmax(axis=1)
    threat = Threat("linf", 1.6 / 255)
    attacked = fr.perturb(case.model, images, labels, threat, EXACT)
    with pytest.raises(ValueError, match="from 0 to 3"):  # No model gives such a class.
        fr.save_pngs(case.model, images, attacked, labels + 4, threat, tmp_path)
    fooled = fr.save_pngs(case.model, images, attacked, labels, threat, tmp_path)
    saved = np.stack([Image.open(path) for path in sorted(tmp_path.iterdir())])[..., None] / 255
    assert np.abs(saved - images).max() <= threat.epsilon
    np.testing.assert_array_equal(fooled, linear.outputs(case.model, saved).argmax(1) != labels)
    assert 0 < fooled.sum() < (linear.outputs(case.model, attacked).argmax(1) != labels).sum()
    with pytest.raises(ValueError, match="not empty"):
        fr.save_pngs(case.model, images, attacked, labels, threat, tmp_path)


def test_a_cut_progress_file_is_named_with_a_way_on(tmp_path):
    case, progress = linear.Case(count=4), tmp_path / "progress.npz"
    arguments = case.model, case.data, fr.Threat("linf", 0.01), fr.attacks.FGSM()
    fr.evaluate(*arguments, checkpoint=progress)
    progress.write_bytes(progress.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"progress\.npz is cut short.*Delete it"):
        fr.evaluate(*arguments, checkpoint=progress)


@pytest.mark.once
def test_perturb_holds_its_output_and_one_pool(monkeypatch):
    monkeypatch.setattr("tf_freqrobust.runner.runner._LARGEST_POOL", 256)
    case = linear.Case(shape=(32, 32, 1), count=8192)
    arguments = fr.Threat("linf", 0.01), fr.attacks.FGSM()
    fr.perturb(case.model, case.images[:4], case.labels[:4], *arguments, batch_size=256)
    tracemalloc.start()
    fr.perturb(case.model, *case.data, *arguments, batch_size=256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * case.images.nbytes
