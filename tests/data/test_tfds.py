import socket
import sys

import numpy as np
import pytest

from tf_freqrobust import data

pytestmark = pytest.mark.tensorflow

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 8, 6, 3), dtype=np.uint8)
NAMES = ["ant", "bee", "cat"]


@pytest.fixture(scope="module")
def builder_class():
    import tensorflow_datasets as tfds

    class TinyAnimals(tfds.core.GeneratorBasedBuilder):
        """Like ImageNet, it has no labels for its test split."""

        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "picture": tfds.features.Image(shape=(8, 6, 3)),
                "coarse": tfds.features.ClassLabel(num_classes=2),
                "fine": tfds.features.ClassLabel(names=NAMES),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("picture", "fine"),
            )

        def _split_generators(self, manager):
            rows = {"train": range(20), "validation": range(20, 26), "test": range(26, 30)}
            return {split: self._generate_examples(rows[split]) for split in rows}

        def _generate_examples(self, rows):
            for row in rows:
                yield (
                    row,
                    {"picture": PIXELS[row], "coarse": 0, "fine": row % 3 if row < 26 else -1},
                )

    return TinyAnimals


@pytest.fixture(scope="module", autouse=True)
def offline():
    """Fails a test that looks for a bucket or opens a connection, before it does."""
    from tensorflow_datasets.core.utils import gcs_utils

    def refuse(*arguments, **keywords):
        pytest.fail("reached for the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(gcs_utils, "exists", refuse)
        yield


@pytest.fixture(scope="module", params=["tfrecord", "array_record"])
def prepared(request, builder_class, tmp_path_factory):
    import tensorflow_datasets as tfds

    data_dir = tmp_path_factory.mktemp("tfds")
    builder = builder_class(data_dir=data_dir, file_format=request.param)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3))
    return data_dir


def rows_of(source):
    """Which of PIXELS each image is. TFDS shuffles as it prepares."""
    return [(image == PIXELS).all(axis=(1, 2, 3)).tolist().index(True) for image in source.pixels()]


def test_a_prepared_set_gives_its_pixels_labels_and_names(prepared):
    source = data.load("tiny_animals", "train", data_dir=prepared)
    rows = rows_of(source)
    assert sorted(rows) == list(range(20))
    assert source.labels.tolist() == [row % 3 for row in rows]
    assert source.class_names == tuple(NAMES)
    assert source.provenance["version"] == "tiny_animals/1.0.0"
    assert rows_of(source.take([19, 2, 11])) == [rows[19], rows[2], rows[11]]
    assert rows_of(data.load("tiny_animals:1.0.0", "train[5:15]", data_dir=prepared)) == rows[5:15]
    reordered = data.load("tiny_animals", "train", 4, data_dir=prepared, class_names=NAMES[::-1])
    assert reordered.labels.tolist() == [2 - row % 3 for row in rows]
    assert reordered.pixels().shape == (20, 4, 4, 3)


def test_an_unlabelled_test_split_gives_way_to_validation(prepared):
    source = data.load("tiny_animals", data_dir=prepared)
    assert (sorted(rows_of(source)), source.provenance["split"]) == ([*range(20, 26)], "validation")
    assert len(data.load("tiny_animals", data_dir=prepared, labelled=False)) == 4
    with pytest.raises(ValueError, match="has no labels"):
        data.load("tiny_animals", "test[:2]", data_dir=prepared)
    with pytest.raises(ValueError, match="no 'extra' split"):
        data.load("tiny_animals", "extra", data_dir=prepared)


def test_an_unlabelled_split_is_left_at_its_first_record(prepared, monkeypatch):
    parsed, parse = [], data.tfds._fields
    monkeypatch.setattr(data.tfds, "_fields", lambda record: parsed.append(record) or parse(record))
    data.load("tiny_animals", data_dir=prepared)
    labels = [parse(record)["fine"].int64_list.value[0] for record in parsed]
    assert labels.count(-1) == 1


def test_manual_download_instructions_are_shown_whole(builder_class, tmp_path):
    class ByHand(builder_class):
        MANUAL_DOWNLOAD_INSTRUCTIONS = "Register first.\nThen put animals.tar in manual_dir."

        def _split_generators(self, manager):
            return {"train": self._generate_examples(manager.manual_dir)}

    with pytest.raises(ValueError, match=r"(?s)Register first.*animals\.tar"):
        data.load("by_hand", "train", data_dir=tmp_path, download=True)


def test_nothing_is_prepared_unasked(builder_class, tmp_path):
    for name in ("tiny_animals", "my_photos/test"):
        with pytest.raises(ValueError, match=f"no file or folder {name}.*`download`"):
            data.load(name, data_dir=tmp_path)
    assert not list(tmp_path.iterdir())
    assert len(data.load("tiny_animals", "train", data_dir=tmp_path, download=True)) == 20
    for content in (b"damaged" * 9, b""):
        next(tmp_path.rglob("*train.tfrecord*")).write_bytes(content)
        with pytest.raises(ValueError, match="Prepare it again"):
            data.load("tiny_animals", "train", data_dir=tmp_path)


def test_without_tensorflow_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ValueError, match="pip install tensorflow"):
        data.load("cifar10")
