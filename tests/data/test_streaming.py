import json
import sys
import tracemalloc

import keras
import numpy as np
import pytest
from PIL import Image

from tf_freqrobust import data

PIXELS = np.random.default_rng(0).integers(0, 256, (17, 6, 10, 3), dtype=np.uint8)
IMAGES, LABELS = PIXELS.astype(np.float32) / 255, np.arange(17) % 4


def assert_streams_the_images(source, batch_size=8):
    images, labels = zip(*data.stream(source, batch_size), strict=True)
    assert [len(batch) for batch in labels] == [8, 8, 1]
    assert (images[0].dtype, labels[0].dtype) == (np.float32, np.int32)
    np.testing.assert_array_equal(np.concatenate(images), IMAGES)
    np.testing.assert_array_equal(np.concatenate(labels), LABELS)
    json.dumps(data.describe(source)[2])


def test_arrays_tensors_and_sources_stream_alike():
    assert_streams_the_images((IMAGES, LABELS))
    assert_streams_the_images([IMAGES.astype(np.float64).tolist(), np.eye(4)[LABELS]])
    assert_streams_the_images(tuple(map(keras.ops.convert_to_tensor, (IMAGES, LABELS))))
    assert_streams_the_images(data.Source.from_arrays(PIXELS, LABELS))


@pytest.mark.tensorflow
@pytest.mark.parametrize("batch", [None, 1, 5, 100])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(4)[LABELS]])
def test_datasets_are_rebatched(batch, labels):
    import tensorflow as tf

    for elements in ((IMAGES, labels), {"image": IMAGES, "label": labels}):
        dataset = tf.data.Dataset.from_tensor_slices(elements)
        dataset = dataset.batch(batch) if batch else dataset
        assert_streams_the_images(dataset)
        assert data.describe(dataset)[0] == (None if batch else 17)


@pytest.mark.tensorflow
def test_unfit_datasets_are_refused():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS))
    for unfit, message in [
        (dataset.repeat(), "for ever"),
        (dataset.take(0), "empty"),
        (dataset.map(lambda x, y: (x * 255, y)), "Divide them by 255"),
        (dataset.map(lambda x, y: (x[: y + 1, :3], y)), "one shape"),
        (dataset.map(lambda x, y: (tf.reshape(x, [-1]), y)).batch(4), r"images\.reshape"),
        (dataset.map(lambda x, y: ((x, y), y)).batch(4), "2 model inputs"),
        (dataset.map(lambda x, y: ({"a": x, "b": x}, y)), "2 model inputs"),
        (dataset.map(lambda x, y: (x, {"a": y, "b": y})).batch(4), "one output"),
        (dataset.map(lambda x, y: x), r"\(images, labels\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(data.stream(unfit, 8))


def test_arrays_are_refused_before_the_first_batch():
    images = IMAGES.copy()
    images[-1, 0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        data.stream((images, LABELS), 8)
    with pytest.raises(ValueError, match="Got 16 for 17 images"):
        data.stream((IMAGES, LABELS[1:]), 8)
    with pytest.raises(ValueError, match="batch_size"):
        data.stream((IMAGES, LABELS), 0)
    with pytest.raises(ValueError, match="Got str"):
        data.stream("sample", 8)


@pytest.mark.parametrize("value_range", [(0, 1), (0, 255), (-1, 1), (-0.3, 2.7)])
def test_a_source_is_scaled_into_the_range_and_arrays_are_not(value_range):
    low, high = value_range
    images, _ = next(data.stream(data.Source.from_arrays(PIXELS, LABELS), 17, value_range))
    np.testing.assert_allclose(images, low + PIXELS / 255 * (high - low), atol=1e-6)
    assert (images.min(), images.max()) == (np.float32(low), np.float32(high))
    np.testing.assert_array_equal(next(data.stream((images, LABELS), 17, value_range))[0], images)


def test_unlabelled_data_gets_labels_that_no_check_accepts():
    for source in (IMAGES, (IMAGES, ["x"] * 17), data.Source.from_arrays(PIXELS, LABELS)):
        images, labels = next(data.stream(source, 17, labelled=False))
        np.testing.assert_array_equal(images, IMAGES)
        assert set(labels) == {-1}


def test_streaming_never_copies_the_whole_set():
    pixels, labels = np.zeros((2000, 32, 32, 3), np.uint8), np.zeros(2000)
    for source in ((pixels, labels), data.Source.from_arrays(pixels, labels)):
        tracemalloc.start()
        count = sum(len(batch) for batch, _ in data.stream(source, 10, (0, 255)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count == 2000
        assert peak < pixels.nbytes / 4


def test_changing_a_batch_leaves_the_data_alone():
    images, labels = IMAGES.copy(), LABELS.astype(np.int32)
    for source in ((images, labels), data.Source.from_arrays(images, labels)):
        for batch in data.stream(source, 8):
            batch[0][:], batch[1][:] = 0, 0
        assert_streams_the_images(source)


def test_data_in_memory_needs_no_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    sample = data.load("sample")
    assert len(list(data.stream(sample, 500))) == 2
    assert len(list(data.TrainingBatches(sample, 500, augment="crop_flip").epoch(0))) == 2


class Batches(keras.utils.PyDataset):
    """Batches of five, in the form that `pack` gives them, from one buffer that is used again."""

    def __init__(self, pack=lambda x, y: (x, y), images=IMAGES):
        super().__init__()
        self.pack, self.images, self.buffer = pack, images, images[:5].copy()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = slice(5 * index, 5 * index + 5)
        batch = self.buffer[: len(LABELS[rows])]
        batch[:] = self.images[rows]
        return self.pack(batch, LABELS[rows])


@pytest.mark.parametrize(
    "pack",
    [
        lambda x, y: (x, y),
        lambda x, y: [x, np.eye(4)[y], np.ones(len(y))],
        lambda x, y: ({"photo": x}, {"animal": y}),
        lambda x, y: ([x], y),
    ],
)
def test_a_py_dataset_streams(pack):
    assert_streams_the_images(Batches(pack))


def test_a_py_dataset_must_end():
    class Endless(Batches):
        num_batches = None

    with pytest.raises(ValueError, match="for ever"):
        data.stream(Endless(), 8)


def test_a_py_dataset_is_measured_as_its_arrays_are():
    import tf_freqrobust as fr

    model = keras.Sequential(
        [keras.Input((6, 10, 3)), keras.layers.Flatten(), keras.layers.Dense(4)]
    )
    threat, attack = fr.Threat("linf", 0.002), fr.attacks.FGSM()
    streamed, held = (fr.evaluate(model, x, threat, attack) for x in (Batches(), (IMAGES, LABELS)))
    np.testing.assert_array_equal(streamed.correct, np.argmax(model(IMAGES), 1) == LABELS)
    np.testing.assert_array_equal(streamed.robust, held.robust)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([IMAGES, np.zeros((17, 3))], r"list of 2 model inputs.*keras\.Model"),
        ((IMAGES, IMAGES), "tuple of 2 model inputs"),
        ({"photo": IMAGES, "age": LABELS}, "dict of 2 model inputs"),
        ([IMAGES[0], IMAGES[1, :4]], r"one shape\. Got \(6, 10, 3\) and \(4, 10, 3\)"),
    ],
)
def test_several_inputs_are_refused_with_the_fix(images, message):
    with pytest.raises(ValueError, match=message):
        data.stream((images, LABELS), 8)
    with pytest.raises(ValueError, match=message):
        data.describe((images, LABELS))


@pytest.mark.parametrize("shape", [(17, 6, 6), (17, 36)])
def test_grey_images_need_no_channel_axis(shape):
    expected = IMAGES[:, :, :6, :1]
    held = expected.reshape(shape)
    sources = [(held, LABELS), Batches(images=held), data.Source.from_arrays(held, LABELS)]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        dataset = tf.data.Dataset.from_tensor_slices((held, LABELS))
        sources += [dataset, dataset.batch(6)]
    for source in sources:
        np.testing.assert_array_equal(next(data.stream(source, 17))[0], expected)
        assert data.describe(source)[0] in (17, None)


@pytest.mark.tensorflow
def test_the_overshoot_of_keras_bicubic_loader_is_clipped(tmp_path):
    (tmp_path / "ant").mkdir()
    square = np.zeros((20, 20), np.uint8)
    square[5:15, 5:15] = 255
    Image.fromarray(square).save(tmp_path / "ant/a.png")
    dataset = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(50, 50), interpolation="bicubic"
    )
    theirs = next(dataset.as_numpy_iterator())[0]
    assert theirs.min() < -10 and theirs.max() > 265
    np.testing.assert_array_equal(next(data.stream(dataset, 1, (0, 255)))[0], theirs.clip(0, 255))
    with pytest.raises(ValueError, match="Divide them by 255"):
        next(data.stream(dataset, 1))


@pytest.mark.parametrize(
    ("images", "value_range"),
    [
        (IMAGES * 2 - 1, (0, 1)),
        (IMAGES * 2 - 1, (0, 255)),
        ((IMAGES - 0.45) / 0.22, (0, 255)),
        (IMAGES * 255 - 120, (0, 255)),
        (IMAGES * 1.25, (0, 1)),
        (IMAGES - 0.2, (0, 1)),
    ],
)
def test_a_wrong_range_is_not_taken_for_overshoot(images, value_range):
    with pytest.raises(ValueError, match="must lie in value_range"):
        next(data.stream(Batches(images=images), 8, value_range))
