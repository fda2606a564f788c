import shutil
import tracemalloc
import unicodedata

import cv2
import numpy as np
import pytest
from PIL import Image

from tf_freqrobust import data
from tf_freqrobust.data import decoding

pytestmark = pytest.mark.once

EXIF_ORIENTATION = 0x0112


def put(path, picture=0, size=(8, 8), **options):
    """Saves a Pillow image, or a flat grey one of that level."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(picture, int):
        picture = Image.new("RGB", size, (picture,) * 3)
    picture.save(path, **{"format": "PNG", **options})


def make(root, *files):
    for level, file in enumerate(files):
        put(root / file, level)
    return root


def named(source):
    """(grey level, class name) of each image."""
    names = [source.class_names[label] for label in source.labels]
    return list(zip(source.pixels()[:, 0, 0, 0].tolist(), names, strict=True))


def test_a_messy_folder_gives_the_same_images_as_a_clean_one(tmp_path, rng):
    def grey():
        return Image.fromarray(rng.integers(0, 256, (12, 16), dtype=np.uint8))

    def colour():
        return Image.fromarray(rng.integers(0, 256, (12, 16, 3), dtype=np.uint8))

    def rotated(picture):
        return picture.transpose(Image.Transpose.ROTATE_90)

    def sixteen_bit(picture):
        return Image.fromarray(np.asarray(picture).astype(np.uint16) * 257)

    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    flat = Image.new("RGB", (16, 12), (90, 90, 90))
    cases = [
        ("grey.png", grey(), None, {}),
        ("grey alpha.png", grey(), lambda p: p.convert("LA"), {}),
        ("rgba.PNG", colour(), lambda p: p.convert("RGBA"), {}),
        ("palette.png", colour().quantize(16), None, {"transparency": bytes([255, 128] * 8)}),
        ("palette.gif", colour().quantize(16), None, {"format": "GIF"}),
        ("cmyk.tif", colour(), lambda p: p.convert("CMYK"), {"format": "TIFF"}),
        ("cmyk.jpg", flat, lambda p: p.convert("CMYK"), {"format": "JPEG", "quality": 100}),
        ("16 bit.png", grey(), sixteen_bit, {}),
        ("16 bit.tiff", grey(), sixteen_bit, {"format": "TIFF"}),
        ("turned.png", colour(), rotated, {"exif": exif}),
        ("turned.JPG", flat, rotated, {"format": "JPEG", "quality": 100, "exif": exif}),
        ("really a png.jpeg", colour(), None, {}),
        ("señor ñandú.webp", colour(), None, {"format": "WEBP", "lossless": True}),
        ("larger.bmp", flat, lambda p: p.resize((50, 31)), {"format": "BMP"}),
    ]
    for number, (name, picture, change, options) in enumerate(cases):
        folder = ["café au lait", "<b> $x$ =1+1"][number % 2]
        put(tmp_path / "clean" / folder / f"{number:02}.png", picture.convert("RGB"))
        messy = tmp_path / "messy" / unicodedata.normalize("NFD", folder)
        put(messy / f"{number:02} {name}", change(picture) if change else picture, **options)
    for folder in (messy, messy.parent):
        for litter in (".DS_Store", "._00 grey.png", "Thumbs.db", "desktop.ini", "notes.txt"):
            (folder / litter).write_bytes(b"\0litter")
        put(folder / ".ipynb_checkpoints" / "00-checkpoint.png")
        put(folder / "__MACOSX" / "00.png")
    (messy / "loop").symlink_to(messy.parent)

    for channels in (1, 3):
        clean, mess = (
            data.load(tmp_path / name, image_size=(12, 16), channels=channels)
            for name in ("clean", "messy")
        )
        assert mess.class_names == clean.class_names == ("<b> $x$ =1+1", "café au lait")
        assert len(clean) == len(cases)
        np.testing.assert_array_equal(mess.labels, clean.labels)
        np.testing.assert_array_equal(mess.pixels(), clean.pixels())


@pytest.mark.tensorflow
def test_labels_and_pixels_match_keras_own_loader(tmp_path):
    import keras

    make(tmp_path, "10/a.png", "2/b.png", "2/a.png", "Zebra/a.png", "ant/deep/a.png")
    theirs = keras.utils.image_dataset_from_directory(tmp_path, image_size=(8, 8), shuffle=False)
    ours = data.load(tmp_path)
    assert data.describe(theirs)[1] == ours.class_names
    for mine, expected in zip(ours.arrays((0, 255)), next(iter(theirs)), strict=True):
        np.testing.assert_array_equal(mine, expected)


def test_splits_share_the_class_list_of_train(tmp_path):
    make(tmp_path, "train/ant/a.png", "train/bee/a.png", "Test/bee/a.png", "val/ant/a.png")
    assert named(data.load(tmp_path, "train")) == [(0, "ant"), (1, "bee")]
    assert named(data.load(tmp_path, "validation")) == [(3, "ant")]
    for test in (data.load(tmp_path), data.load(tmp_path / "Test")):
        assert (named(test), test.labels.tolist()) == ([(2, "bee")], [1])


def test_a_missing_test_split_never_becomes_the_training_split(tmp_path):
    make(tmp_path, "train/ant/a.png")
    with pytest.raises(ValueError, match="no 'test' split, only 'train'"):
        data.load(tmp_path)
    make(tmp_path, "val/ant/a.png")
    assert data.load(tmp_path).provenance["split"] == "validation"


def test_a_class_may_be_called_train(tmp_path):
    source = data.load(make(tmp_path, "bus/a.png", "train/a.png"), "train")
    assert named(source) == [(0, "bus"), (1, "train")]
    assert source.provenance["split"] is None


def test_a_lone_train_of_subfolders_beside_other_images_needs_a_class_list(tmp_path, monkeypatch):
    root = make(tmp_path / "vehicles", "bus/day/a.png", "train/day/a.png", "train/night/a.png")
    with pytest.raises(ValueError, match="could be a split, or a class"):
        data.load(root, "train")
    assert data.load(root / "train").class_names == ("day", "night")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "names.txt").write_text("bus\ntrain\n")
    source = data.load(root, "train", class_names="~/names.txt")
    assert named(source) == [(0, "bus"), (1, "train"), (2, "train")]


def test_the_digest_follows_the_files_and_not_their_place_or_size(tmp_path):
    root = make(tmp_path / "a", "ant/a.png", "bee/a.png")
    digest, copy = data.load(root).provenance["digest"], shutil.copytree(root, tmp_path / "b")
    assert data.load(copy, image_size=4, channels=1).provenance["digest"] == digest
    put(copy / "bee/a.png", 2)
    assert data.load(copy).provenance["digest"] != digest


def test_tiny_imagenet(tmp_path):
    make(tmp_path, "train/n02/images/a.JPEG", "train/n01/images/a.JPEG", "test/images/t.JPEG")
    put(tmp_path / "val/images/val_0.JPEG", 7)
    put(tmp_path / "val/images/val_1.JPEG", 8)
    (tmp_path / "wnids.txt").write_text("n02\nn01\n")
    (tmp_path / "train/n01/n01_boxes.txt").write_text("a.JPEG\t0\t0\t7\t7\n")
    table = tmp_path / "val/val_annotations.txt"
    table.write_text("val_1.JPEG\tn01\t0\t0\t7\t7\nval_0.JPEG\tn02\t0\t0\t7\t7\n")
    assert named(data.load(tmp_path, "train")) == [(1, "n01"), (0, "n02")]
    test = data.load(tmp_path)
    assert (named(test), test.labels.tolist()) == ([(7, "n02"), (8, "n01")], [1, 0])
    assert test.provenance["split"] == "validation"
    table.write_text("val_1.JPEG\tn01\n")
    with pytest.raises(ValueError, match=r"none for 'val_0\.JPEG'"):
        data.load(tmp_path)


def test_a_folder_with_some_of_the_models_classes(tmp_path):
    make(tmp_path, "bee/a.png", "éland/a.png")
    with pytest.raises(ValueError, match=r"has 2 classes .* the model has 3.*classes\.txt"):
        data.load(tmp_path, classes=3)
    assert data.load(tmp_path, class_names=["éland", "ant", "bee"]).labels.tolist() == [2, 0]
    (tmp_path / "classes.txt").write_text("ant\nbee\néland\n", encoding="utf-8")
    assert data.load(tmp_path, classes=3).labels.tolist() == [1, 2]
    assert data.load(tmp_path, class_names=["éland", "ant", "bee"]).labels.tolist() == [2, 0]
    with pytest.raises(ValueError, match="the model's class list lacks: 'bee'"):
        data.load(tmp_path, class_names=["éland", "ant"])


@pytest.mark.parametrize(
    "text",
    ["\ufeffbee\r\néland\r\nant\r\n", " bee \n\ne\u0301land\xa0\t\nant\n\n", "bee\réland\rant"],
)
def test_class_lists_as_editors_save_them(tmp_path, text):
    make(tmp_path, "ant/a.png", "éland/a.png")
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert data.load(tmp_path, classes=3).labels.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"ant\nbee\nant\n", "repeats 'ant'"),
        (b"0 ant\n1 bee\n", "lacks: 'ant'"),
        ("ant\nbee\n".encode("utf-16"), "UTF-8"),
        (b"name\nant\nbee\n", "3 classes"),
    ],
)
def test_unfit_class_lists_are_refused(tmp_path, content, message):
    make(tmp_path, "ant/a.png")
    (tmp_path / "classes.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        data.load(tmp_path, classes=2)


def test_ood_data_needs_no_classes(tmp_path):
    make(tmp_path, "a.png", "foreign/b.png", "foreign/deep/c.png")
    source = data.load(tmp_path, labelled=False, class_names=["ant", "bee"], classes=2)
    assert source.pixels()[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert (source.labels.tolist(), source.class_names) == ([-1] * 3, None)
    with pytest.raises(ValueError, match="a folder of images for each class"):
        data.load(tmp_path / "foreign" / "deep")


@pytest.mark.parametrize("damage", ["empty", "text", "cut short", "dangling link", "floats"])
def test_a_broken_file_is_named_or_skipped_on_request(tmp_path, rng, damage, caplog):
    make(tmp_path, "ant/a.png", "bee/c.png")
    broken = tmp_path / "bee" / "b.jpg"
    put(broken, Image.fromarray(rng.integers(0, 256, (64, 64), np.uint8)), format="JPEG")
    contents = {"empty": b"", "text": b"<html>", "cut short": broken.read_bytes()[:1500]}
    broken.unlink()
    if damage == "dangling link":
        broken.symlink_to(tmp_path / "gone")
    elif damage == "floats":
        put(broken, Image.new("F", (8, 8), 0.5), format="TIFF")
    else:
        broken.write_bytes(contents[damage])
    with pytest.raises(ValueError, match=r"b\.jpg.*skip_broken"):
        list(data.stream(data.load(tmp_path, image_size=8), 2))
    source = data.load(tmp_path, skip_broken=True)
    assert named(source) == [(0, "ant"), (1, "bee")]
    assert source.provenance["skipped"] == [str(broken)]
    assert str(broken) in caplog.text


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    put(tmp_path / "ant" / "huge.png", size=(40, 30))
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    monkeypatch.delattr(decoding, "ImageOps")
    with pytest.raises(ValueError, match=r"huge\.png: 40x30 is past the limit of 1,000 pixels"):
        data.load(tmp_path)


def test_mixed_sizes_need_an_image_size(tmp_path):
    make(tmp_path, *(f"ant/{number:03}.png" for number in range(100)))
    put(tmp_path / "ant/001.png", size=(9, 8))
    with pytest.raises(ValueError, match=r"`image_size`.*001\.png has \(8, 9, 3\)"):
        data.load(tmp_path).pixels()
    assert data.load(tmp_path, image_size=8).pixels().shape == (100, 8, 8, 3)


def test_things_that_are_not_data(tmp_path):
    (tmp_path / "images.zip").touch()
    for source, message in [
        (tmp_path, "a folder of images for each class"),
        (tmp_path / "images.zip", "another kind of file"),
        (str(tmp_path / "gone"), "does not exist"),
        ("", "does not exist"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.load(source)


def test_a_relative_folder_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, "pets/ant/a.png"))
    source = data.load("pets")
    monkeypatch.chdir("pets")
    assert named(source) == [(0, "ant")]


def test_peak_memory_stays_flat_at_ten_times_the_images(tmp_path):
    put(tmp_path / "one.png", size=(64, 64))
    peaks = []
    for count in (50, 500):
        folder = tmp_path / str(count) / "ant"
        folder.mkdir(parents=True)
        for number in range(count):
            shutil.copy(tmp_path / "one.png", folder / f"{number}.png")
        tracemalloc.start()
        assert sum(len(x) for x, _ in data.stream(data.load(folder.parent), 10)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    in_flight = 5 * 10 * 64 * 64 * 3 * 4
    assert max(peaks) < 1.5 * in_flight


def test_the_content_digest_notices_any_changed_byte(tmp_path):
    put(tmp_path / "small.bmp", format="BMP")
    folder = tmp_path / "photos" / "ant"
    put(folder / "0000.bmp", size=(200, 200), format="BMP")
    for number in range(1, 1030):
        shutil.copy(tmp_path / "small.bmp", folder / f"{number:04}.bmp")

    def content_digest(root=folder.parent):
        source = data.digests.with_content_digest(data.load(root, image_size=4))
        return source.subset(2).cached().provenance["content_digest"]

    seen = [content_digest()]
    assert content_digest(shutil.copytree(folder.parent, tmp_path / "copy")) == seen[0]
    # `digest` reads neither the second file nor the end of the first.
    for file in (folder / "0001.bmp", folder / "0000.bmp"):
        file.write_bytes(file.read_bytes()[:-1] + b"\xff")
        seen.append(content_digest())
    assert len(set(seen)) == 3


@pytest.mark.parametrize("name", ["Classes.txt", "CLASSES.TXT"])
def test_the_class_list_is_found_in_any_letter_case(tmp_path, name):
    make(tmp_path, "test/ant/a.png", "test/bee/a.png")
    (tmp_path / name).write_text("bee\nant\n")
    assert data.load(tmp_path).labels.tolist() == [1, 0]


RAMP = np.linspace(0, 1, 64).reshape(8, 8)


@pytest.mark.parametrize("resize", ["crop", "keras"])
@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("12 bits.png", (RAMP * 4095).astype(np.uint16), "12-bit.*almost black"),
        ("12 bits.png", np.dstack([RAMP * 4095] * 3).astype(np.uint16), "almost black"),
        ("14 bits.tif", (RAMP * 16383).astype(np.uint16), "almost black"),
        ("8 bits of 32.tif", (RAMP * 255).astype(np.int32), "0-255.*almost black"),
        ("signed.tif", (RAMP * 4000 - 1000).astype(np.int16), "from -1000 to 3000"),
        ("black.png", np.dstack([RAMP * 0] * 3 + [RAMP > 0.5]).astype(np.uint8) * 255, "transpar"),
        ("white.png", np.dstack([RAMP < 2] * 3 + [RAMP > 0.5]).astype(np.uint8) * 255, "transpar"),
    ],
)
def test_files_that_would_load_blank_are_refused(tmp_path, name, pixels, message, resize):
    (tmp_path / "ant").mkdir()
    cv2.imwrite(str(tmp_path / "ant" / name), pixels)
    for skip_broken in (False, True):
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            data.load(tmp_path, resize=resize, skip_broken=skip_broken)


def test_dark_scenes_and_cut_outs_are_read(tmp_path):
    put(tmp_path / "ant/day.png", Image.fromarray((RAMP * 65535).astype(np.uint16)))
    put(tmp_path / "ant/night.png", Image.fromarray((RAMP * 2570).astype(np.uint16)))
    cut_out = np.zeros((8, 8, 4), np.uint8)
    cut_out[3, 3] = 200, 0, 0, 255
    put(tmp_path / "ant/small.png", Image.fromarray(cut_out))
    assert data.load(tmp_path).pixels().max(axis=(1, 2, 3)).tolist() == [255, 10, 200]


def test_file_names_follow_the_images(tmp_path):
    files = ["test/ant/a.png", "test/ant/deep/b.png", "test/bee/a.png"]
    source = data.load(make(tmp_path, *files)).take([2, 1]).cached()
    assert source.files() == [files[2], files[1]]
    assert data.load("sample").files() is None
