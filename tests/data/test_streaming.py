import json
import sys
import tracemalloc

import numpy as np
import pytest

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
    import keras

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
        (dataset.map(lambda x, y: (x[..., 0], y)).batch(4), "missing axis"),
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
