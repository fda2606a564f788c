import keras
import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn import metrics as sklearn

import tf_freqrobust as fr


def linear(weights, *after):
    """A model of 1x1 RGB images, whose logits are the pixel times `weights`."""
    dense = keras.layers.Dense(weights.shape[1], use_bias=False)
    model = keras.Sequential([keras.Input((1, 1, 3)), keras.layers.Flatten(), dense, *after])
    dense.set_weights([weights])
    return model


def as_images(pixels):
    return np.reshape(pixels, (-1, 1, 1, 3))


@pytest.fixture
def problem(rng):
    weights = (rng.normal(0, 1, (3, 4)) + 5 * np.eye(3, 4)).astype(np.float32)
    known, unknown = rng.beta(0.5, 0.5, (61, 3)), rng.beta(2, 2, (43, 3))
    labels = (known @ weights).argmax(axis=1)
    labels[::5] = (labels[::5] + 1) % 4
    return weights, known, labels, unknown


def expected_row(known, correct, unknown):
    is_known, scores = np.arange(len(known) + len(unknown)) < len(known), np.r_[known, unknown]
    fpr, tpr, _ = sklearn.roc_curve(is_known, scores, drop_intermediate=False)
    return [
        sklearn.roc_auc_score(is_known, scores),
        np.mean(correct[:, None] * (known[:, None] > unknown)),
        fpr[tpr >= 0.95].min(),
        sklearn.average_precision_score(is_known, scores),
        sklearn.average_precision_score(~is_known, -scores),
    ]


@pytest.mark.parametrize("softmax", [False, True])
def test_both_scores_match_scikit_learn(problem, softmax, tmp_path):
    weights, known, labels, unknown = problem
    model = linear(weights, *[keras.layers.Softmax()] * softmax)
    result = fr.evaluate_ood(model, (as_images(known), labels), as_images(unknown), batch_size=16)
    correct = (known @ weights).argmax(axis=1) == labels
    for row, squash in enumerate([lambda logits: special.softmax(logits, axis=1), np.asarray]):
        inside, outside = (squash(pixels @ weights).max(axis=1) for pixels in (known, unknown))
        np.testing.assert_allclose(result.values[row], expected_row(inside, correct, outside))
    np.testing.assert_array_equal(result.arrays["in_correct"], correct)
    assert result.count == 61 and "43 unknown images" in result.setting
    assert "in-distribution is the positive class" in str(result)
    result.save(tmp_path)
    assert str(fr.results.load(tmp_path)["ood"]) == str(result)


def test_probabilities_that_round_to_one_are_still_ranked():
    model = linear(1e4 * np.eye(3), keras.layers.Softmax())
    known, unknown = as_images([[0.9, 0, 0], [0, 0.8, 0]]), as_images([[0, 0, 0.5]])
    result = fr.evaluate_ood(model, (known, [0, 1]), unknown)
    assert result.values[:, 0].tolist() == [1, 1]


@pytest.mark.parametrize("sigmoid", [False, True])
def test_one_output_is_confident_in_either_direction(sigmoid):
    model = linear(np.array([[8.0], [-8], [0]]), *[keras.layers.Activation("sigmoid")] * sigmoid)
    known, unknown = as_images([[1, 0, 0], [0, 1, 0]]), as_images([[0.6, 0.5, 0], [0.5, 0.6, 0]])
    result = fr.evaluate_ood(model, (known, [1, 0]), unknown)
    assert result.values.tolist() == [[1, 1, 0, 1, 1]] * 2


def test_a_model_that_hides_its_logits_has_no_maximum_logit(problem):
    weights, known, labels, unknown = problem
    members = [linear(weights, keras.layers.Softmax()) for _ in range(2)]
    images = keras.Input(as_images(known).shape[1:])
    model = keras.Model(images, keras.layers.Average()([member(images) for member in members]))
    data = (as_images(known), labels), as_images(unknown)
    result = fr.evaluate_ood(model, *data)
    np.testing.assert_allclose(result.values[0], fr.evaluate_ood(linear(weights), *data).values[0])
    assert np.isnan(result.values[1]).all() and "no maximum logit" in str(result)


def test_nan_outputs_count_against_the_model():
    nan_if_blue = keras.layers.Lambda(lambda x: keras.ops.where(x[:, 2:] > 2, np.nan, x))
    known = as_images([[1, 0, 0], [1, 0, 0.9]])
    unknown = as_images([[0.3, 0.3, 0.3], [0.3, 0.3, 0.9]])
    result = fr.evaluate_ood(linear(3 * np.eye(3), nan_if_blue), (known, [0, 0]), unknown)
    assert result.values[:, :3].tolist() == [[0.25, 0.25, 1]] * 2
    assert result.summary["in-distribution accuracy"] == 0.5
    assert "not a number on 2 images" in str(result)


@pytest.mark.once
def test_unknown_images_may_be_a_folder_or_have_foreign_labels(problem, tmp_path):
    weights, known, labels, unknown = problem
    pixels = as_images(np.rint(255 * unknown).astype(np.uint8))
    for index, image in enumerate(pixels):
        (tmp_path / f"n{index % 7}").mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"n{index % 7}" / f"{index}.png")
    model, data = linear(weights), (as_images(known), labels)
    expected = fr.evaluate_ood(model, data, pixels / 255).values
    folder = fr.data.load(tmp_path, labelled=False)
    for ood_data in [folder, fr.data.load(tmp_path), (pixels / 255, np.full(43, 999))]:
        np.testing.assert_allclose(fr.evaluate_ood(model, data, ood_data).values, expected)
    drawn = fr.evaluate_ood(model, data, folder.subset(9))
    assert "9 unknown images drawn at random from 43" in drawn.setting


@pytest.mark.once
@pytest.mark.parametrize(
    ("ood_data", "message"),
    [
        (np.zeros((0, 1, 1, 3)), "empty"),
        (np.full((2, 1, 1, 3), 255), "value_range"),
        (np.zeros((2, 4, 4, 3)), "must have the image shape of `data`"),
    ],
)
def test_bad_unknown_images_are_refused(ood_data, message):
    with pytest.raises(ValueError, match=message):
        fr.evaluate_ood(linear(np.eye(3)), (as_images(np.eye(3)), [0, 1, 2]), ood_data)


@pytest.mark.once
def test_a_model_at_chance_stops_the_run_unless_allowed(rng):
    model, data = linear(np.eye(3)), (rng.random((300, 1, 1, 3)), np.arange(300) % 3)
    with pytest.raises(ValueError, match="chance is 33"):
        fr.evaluate_ood(model, data, data)
    assert fr.evaluate_ood(model, data, data, allow_chance=True).values[0, 0] == pytest.approx(0.5)
