import shutil

import keras
import numpy as np
import pytest

import tf_freqrobust as fr
from tests.corruptions import published_sets as sets
from tf_freqrobust.corruptions import NAMES, SEVERITIES, corrupt
from tf_freqrobust.evaluation import corruptions as evaluation

FEW = {"corruptions": ["fog", "impulse_noise"], "severities": [5, 2]}


@pytest.fixture(scope="module")
def brightest_channel():
    return keras.Sequential([keras.layers.GlobalAveragePooling2D()])


@pytest.fixture(scope="module")
def fragile():
    """A random linear model with weights that sum to zero, and images labelled by it."""
    rng = np.random.default_rng(0)
    images = (rng.integers(100, 156, (37, 16, 12, 3)) / 255).astype(np.float32)
    weights = rng.normal(size=(images[0].size, 4)).astype(np.float32)
    weights -= weights.mean(axis=0)
    model = keras.Sequential(
        [keras.Input((16, 12, 3)), keras.layers.Flatten(), keras.layers.Dense(4, "softmax")]
    )
    model.set_weights([weights, np.zeros(4)])

    def classify(batch):
        return (batch.reshape(len(batch), -1) @ weights).argmax(axis=1)

    labels = classify(images)
    labels[:3] = (labels[:3] + 1) % 4
    return model, classify, images, labels


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return sets.write_folders(tmp_path_factory.mktemp("ImageNet-C"))


@pytest.fixture
def imagenet_is_small(monkeypatch):
    monkeypatch.setattr(evaluation, "IMAGENET_IMAGES", len(sets.LABELS))
    monkeypatch.setattr(evaluation, "IMAGENET_CLASSES", len(sets.CLASSES))


def test_generated_errors_are_those_of_the_corrupted_images(fragile, tmp_path):
    model, classify, images, labels = fragile
    result = fr.evaluate_corruptions(model, (images, labels), seed=4, batch_size=16)
    expected = [
        [np.mean(classify(corrupt(images, name, s, seed=4)) != labels) for s in SEVERITIES]
        for name in NAMES
    ]
    assert np.std(expected) > 0.1
    np.testing.assert_allclose(result.values, expected)
    assert result.baseline == 3 / 37 and result.count == 37
    assert result.summary == {"mean error": pytest.approx(np.mean(expected))}
    assert "generated" in result.setting and result.provenance["origin"] == "generated"
    result.save(tmp_path)
    assert str(fr.results.load(tmp_path)["corruptions"]) == str(result)


def test_a_partial_run_says_so_and_agrees_across_batch_sizes_and_ranges(fragile):
    model, _, images, labels = fragile
    result = fr.evaluate_corruptions(model, (images, labels), **FEW)
    assert result.axes == (("corruption", ("impulse_noise", "fog")), ("severity", (2, 5)))
    assert "only 4 of the 75 cases" in result.setting and not result.provenance["complete"]

    rescaled = keras.Sequential([keras.layers.Rescaling(1 / 255), model])
    pixels = np.rint(255 * images).astype(np.uint8)
    for data in [(pixels, np.eye(4)[labels]), fr.data.Source.from_arrays(pixels, labels)]:
        other = fr.evaluate_corruptions(rescaled, data, value_range=(0, 255), batch_size=5, **FEW)
        np.testing.assert_array_equal(other.values, result.values)


@pytest.mark.tensorflow
def test_a_dataset_gives_the_same_as_arrays(fragile):
    import tensorflow as tf

    model, _, images, labels = fragile
    dataset = tf.data.Dataset.from_tensor_slices((images, labels)).batch(7)
    np.testing.assert_array_equal(
        fr.evaluate_corruptions(model, dataset, **FEW).values,
        fr.evaluate_corruptions(model, (images, labels), **FEW).values,
    )


def test_nan_outputs_are_errors(brightest_channel):
    def nan_if_bright(means):
        return keras.ops.where(means[:, :1] > 0.7, np.nan, means)

    model = keras.Sequential([brightest_channel, keras.layers.Lambda(nan_if_bright)])
    reds = np.ones((4, 8, 8, 1)) * [0.52, 0, 0]
    result = fr.evaluate_corruptions(model, (reds, np.zeros(4)), corruptions=["brightness"])
    assert result.values.tolist() == [[0, 0, 0, 1, 1]]
    assert "not a number 8 times" in str(result)


def test_cifar_files_give_the_plain_mean_and_no_mce(brightest_channel, tmp_path):
    clean = sets.case_images("snow", 4) / 255, sets.LABELS
    published = fr.corruptions.load(sets.write_npy(tmp_path))
    result = fr.evaluate_corruptions(brightest_channel, published, clean_data=clean, batch_size=4)
    np.testing.assert_allclose(result.values, sets.ERRORS)
    assert result.summary == {"mean error": pytest.approx(sets.ERRORS.mean())}
    assert result.baseline == 1 / 6
    assert "published" in result.setting and result.provenance["origin"] == "published"


@pytest.mark.once
def test_mce_divides_each_corruption_by_alexnet(brightest_channel, folders, imagenet_is_small):
    alexnet = [0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816]
    alexnet += [0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500]
    result = fr.evaluate_corruptions(brightest_channel, fr.corruptions.load(folders))
    np.testing.assert_allclose(result.values, sets.ERRORS)
    assert result.summary["mCE"] == pytest.approx(np.mean(sets.ERRORS.mean(axis=1) / alexnet))
    assert result.baseline is None


@pytest.mark.once
@pytest.mark.parametrize(
    ("load", "count", "choice", "says"),
    [
        ({}, None, {"severities": [1, 2, 3, 4]}, "partial run"),
        ({}, None, {"corruptions": NAMES[1:]}, "partial run"),
        ({}, 4, {}, "a random subset of 4 of 6 images"),
        ({"image_size": 4}, None, {}, "converted from (8, 8, 3) to (4, 4, 3)"),
    ],
)
def test_only_the_whole_unaltered_set_has_an_mce(
    folders, imagenet_is_small, load, count, choice, says
):
    model = keras.Sequential([keras.layers.GlobalAveragePooling2D()])
    published = fr.corruptions.load(folders, **load).subset(count)
    text = str(fr.evaluate_corruptions(model, published, **choice))
    assert says in text and "mCE" not in text


@pytest.mark.once
def test_incomplete_folders_are_noticed(brightest_channel, folders, imagenet_is_small, tmp_path):
    root = shutil.copytree(folders, tmp_path / "copy")
    (root / "fog/3/n01/0.JPEG").unlink()
    result = fr.evaluate_corruptions(brightest_channel, fr.corruptions.load(root))
    assert "from 5 to 6 images" in str(result) and "mCE" not in result.summary

    shutil.rmtree(root / "fog/3/n01")
    with pytest.raises(ValueError, match="same classes"):
        fr.evaluate_corruptions(brightest_channel, fr.corruptions.load(root), corruptions=["fog"])
    shutil.rmtree(root / "jpeg_compression/5")
    with pytest.raises(ValueError, match="has no jpeg_compression/5"):
        fr.evaluate_corruptions(brightest_channel, fr.corruptions.load(root))


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corruptions": "fog"}, "must be lists"),
        ({"severities": 3}, "must be lists"),
        ({"corruptions": []}, "at least one"),
        ({"severities": [6]}, "severity must be"),
        ({"seed": -1}, "`seed`"),
        ({"clean_data": (np.zeros((1, 8, 8, 3)), [0])}, "`clean_data`"),
        ({"data": (np.full((2, 8, 8, 3), 255, np.uint8), [0, 1])}, "value_range"),
        ({"data": (np.zeros((2, 8, 8, 3)), [0, 3])}, "from 0 to 2"),
    ],
)
def test_bad_input_is_refused(brightest_channel, change, message):
    arguments = {"data": (np.zeros((2, 8, 8, 3)), [0, 1])} | change
    with pytest.raises(ValueError, match=message):
        fr.evaluate_corruptions(brightest_channel, **arguments)


@pytest.mark.once
def test_a_model_at_chance_stops_the_run_unless_allowed(brightest_channel, rng):
    data = rng.random((300, 8, 8, 3)), np.arange(300) % 3
    with pytest.raises(ValueError, match="chance is 33"):
        fr.evaluate_corruptions(brightest_channel, data)
    assert fr.evaluate_corruptions(brightest_channel, data, allow_chance=True, **FEW).baseline > 0.6


@pytest.mark.once
def test_folders_with_only_some_of_the_models_classes_are_refused(folders):
    model = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(5)])
    with pytest.raises(ValueError, match="3 classes, but the model has 5"):
        fr.evaluate_corruptions(model, fr.corruptions.load(folders))
