import pathlib

import numpy as np
import pytest

from tf_freqrobust import data
from tf_freqrobust.data import npz

pytestmark = pytest.mark.once

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 1), dtype=np.uint8)
LABELS = np.array([2, 0, 1, 1, 0, 2])


@pytest.fixture
def write(tmp_path):
    def write(**arrays):
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return write


def test_the_sample_is_balanced_small_and_credited():
    train, test = data.load("sample", "train"), data.load("sample")
    assert np.bincount(train.labels).tolist() == [500] * 10
    assert np.bincount(test.labels).tolist() == [100] * 10
    assert train.image_shape == (28, 28, 1)
    # Fashion-MNIST's own first labels.
    assert train.labels[:5].tolist() == [9, 0, 0, 3, 0]
    assert [test.class_names[label] for label in test.labels[:2]] == ["Ankle boot", "Pullover"]
    assert not {x.tobytes() for x in train.pixels()} & {x.tobytes() for x in test.pixels()}
    assert npz.SAMPLE_FILE.stat().st_size < 4e6
    assert "Zalando" in npz.SAMPLE_FILE.with_name("LICENSE").read_text()


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS[..., 0],
        PIXELS.reshape(6, 64),
        PIXELS.astype(np.int64),
        PIXELS / 255,
        PIXELS.astype(np.float32),
    ],
)
@pytest.mark.parametrize("labels", [LABELS, np.eye(3)[LABELS], np.array(list("cabbac"))])
def test_every_way_to_store_the_same_data(write, images, labels):
    source = data.load(write(images=images, labels=labels))
    np.testing.assert_allclose(source.arrays()[0], PIXELS / 255, atol=1e-7)
    np.testing.assert_array_equal(source.labels, LABELS)
    assert source.provenance["split"] is None


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_pixels_of_0_and_1_are_black_and_white(write, dtype):
    source = data.load(write(images=(PIXELS > 127).astype(dtype), labels=LABELS))
    np.testing.assert_array_equal(source.arrays()[0], PIXELS > 127)


def test_data_may_lack_class_0_of_a_known_model(write):
    path = write(images=PIXELS, labels=LABELS + 1)
    np.testing.assert_array_equal(data.load(path, classes=4).labels, LABELS + 1)
    with pytest.raises(ValueError, match="count from 1, subtract 1"):
        data.load(path, classes=3)


def test_keras_style_splits(write):
    path = write(x_train=PIXELS[:4], y_train=LABELS[:4], x_test=PIXELS[4:], y_test=LABELS[4:])
    assert (len(data.load(path, "train")), len(data.load(path, "test"))) == (4, 2)
    with pytest.raises(ValueError, match="x_validation"):
        data.load(path, "validation")


def test_labels_follow_the_models_class_list(write):
    path = write(images=PIXELS, labels=LABELS, class_names=["a", "b", "c"])
    source = data.load(path, class_names=["z", "c", "b", "a"])
    assert [source.class_names[label] for label in source.labels] == list("cabbac")
    with pytest.raises(ValueError, match="lacks: 'c'"):
        data.load(path, class_names=["a", "b"])
    with pytest.raises(ValueError, match=r"has 3 classes .* the model has 4"):
        data.load(path, classes=4)
    with pytest.raises(ValueError, match=r"from 0 to 1\. Got 2"):
        data.load(write(images=PIXELS, labels=LABELS), classes=2)
    with pytest.raises(ValueError, match=r"than the 3 classes\. Got 4"):
        data.load(write(images=PIXELS, labels=np.eye(4)[LABELS]), classes=3)


def test_names_as_labels_may_be_padded_or_decomposed(write):
    names = np.array(["ant  ", "cafe\N{COMBINING ACUTE ACCENT}", "sea  lion"])
    source = data.load(write(images=PIXELS, labels=names[LABELS]))
    assert source.class_names == ("ant", "café", "sea lion")
    np.testing.assert_array_equal(source.labels, LABELS)


def test_resizing_is_recorded_only_where_it_happens(write):
    path = write(images=PIXELS)
    assert data.load(path, image_size=8, labelled=False).provenance["resizing"] == "none"
    source = data.load(path, "test", (4, 6), channels=3, interpolation="bicubic", labelled=False)
    assert source.pixels().shape == (6, 4, 6, 3)
    assert source.provenance["resizing"].endswith("to cover 4x6 (bicubic), centre crop 4x6")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "y": LABELS}, "It holds: 'x', 'y'"),
        ({"images": PIXELS / 64 - 2, "labels": LABELS}, "unstandardised"),
        ({"images": PIXELS / 64, "labels": LABELS}, "plain pixels"),
        ({"images": PIXELS // 16, "labels": LABELS}, "almost black"),
        ({"images": PIXELS.astype(np.uint16) * 16, "labels": LABELS}, "stands for white"),
        ({"images": PIXELS, "labels": LABELS + 1}, "from 1 to 3.*Subtract 1"),
        ({"images": PIXELS * np.nan, "labels": LABELS}, "NaN"),
        ({"images": PIXELS.transpose(0, 3, 1, 2), "labels": LABELS}, "channels last"),
        ({"images": PIXELS[:0], "labels": LABELS[:0]}, "empty"),
        ({"images": PIXELS, "labels": LABELS[1:]}, "5 for 6 images"),
    ],
)
def test_unfit_files_are_refused_by_name(write, arrays, message):
    with pytest.raises(ValueError, match=f"data.npz.*{message}"):
        data.load(write(**arrays))


def test_damaged_and_missing_files(write, tmp_path):
    path = write(images=PIXELS, labels=LABELS)
    whole = path.read_bytes()
    for content in (b"", whole[:200], whole[:100] + bytes(50) + whole[150:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"Cannot use .*data\.npz"):
            data.load(path)
    with pytest.raises(ValueError, match=r"other\.npz"):
        data.load(tmp_path / "other.npz")


def test_nothing_is_unpickled(write, tmp_path):
    class Trap:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "unpickled",)

    with pytest.raises(ValueError, match="Object arrays"):
        data.load(write(images=PIXELS, labels=np.array([Trap()] * 6)))
    assert not (tmp_path / "unpickled").exists()


def test_a_file_past_the_limit_is_refused_before_it_is_unpacked(write, monkeypatch):
    path = write(images=PIXELS, labels=LABELS)
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 100)
    monkeypatch.delattr(np, "load")
    with pytest.raises(ValueError, match="the limit is"):
        data.load(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "val"}, "`split`"),
        ({"image_size": 0}, "`image_size`"),
        ({"image_size": (8, 8, 3)}, "`image_size`"),
        ({"channels": 2}, "`channels`"),
        ({"resize": "pad"}, "`resize`"),
        ({"interpolation": "nearest"}, "`interpolation`"),
        ({"class_names": ["a", "a"]}, "repeats 'a'"),
        ({"class_names": ["a", "b"], "classes": 10}, "all 10 classes"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        data.load("sample", **arguments)
