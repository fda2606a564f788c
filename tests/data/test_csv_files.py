import numpy as np
import pytest
from PIL import Image

from tf_freqrobust import data
from tf_freqrobust.data import class_lists, tables

pytestmark = pytest.mark.once

FILES = ["7.png", "señor b.png", "c.PNG"]
CLEAN = "file,label\n7.png,sea lion\nseñor b.png,ant\nc.PNG,sea lion\n"


def put(folder, files=FILES, first_level=0):
    """Saves flat images, each one grey level above the last."""
    for level, file in enumerate(files, first_level):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(folder / file, "PNG")


def load(folder, text, name="labels.csv", **options):
    (folder / name).write_bytes(text.encode())
    return data.load(folder / name, **options)


def levels(source):
    return source.pixels()[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("folder", [".", "images", "data/train"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "My photos,,\n,,\n" + CLEAN.replace("\n", ",\n\n"),
        CLEAN.replace(",", " , ").replace("file", "File Name").replace("label", "CLASS"),
        CLEAN.replace("file,label", "Foto,Tier"),
        CLEAN.removeprefix("file,label\n"),
        CLEAN + "7.png,sea lion\n",
        "id,breed\n7.0,sea\xa0lion\nSen\u0303or B,ant\nc,sea lion",
        ',label,id,path\n0,"sea lion",c,.\\7.PNG\n1,ant,7,"señor b.png"\n2,sea lion,x,c.png',
        "image_id,ant,sea lion\n7,0,1\nseñor b,1.0,0.0\nc,0,1",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, folder, text):
    put(tmp_path / folder)
    source = load(tmp_path, text, "Labels.CSV")
    assert (levels(source), source.labels.tolist()) == ([0, 1, 2], [1, 0, 1])
    assert source.class_names == ("ant", "sea lion")


def test_a_csv_gives_what_its_folder_does(tmp_path):
    put(tmp_path, ["ant/a.png", "bee/a.png"])
    listed = load(tmp_path, "path;class\nant\\a.png;ant\nbee\\a.png;bee", resize="keras")
    folder = data.load(tmp_path, resize="keras")
    np.testing.assert_array_equal(listed.pixels(), folder.pixels())
    assert listed.files() == folder.files() == ["ant/a.png", "bee/a.png"]
    for digest in ("digest", "label_digest"):
        assert listed.provenance[digest] == folder.provenance[digest]


def test_ids_that_two_folders_share_go_by_the_name_of_the_csv(tmp_path):
    put(tmp_path, ["test_images/1.png", "train_images/1.png"])
    assert levels(load(tmp_path, "id,label\n1,ant", "trainLabels.csv")) == [1]
    with pytest.raises(ValueError, match=r"Line 2.*could be.*`image_dir`"):
        load(tmp_path, "id,label\n1,ant", "latest.csv")
    assert levels(data.load(tmp_path / "latest.csv", image_dir=tmp_path / "test_images")) == [0]


def test_a_split_column_keeps_training_images_out(tmp_path):
    put(tmp_path)
    text = "file,label,split\n7,ant,Train\nseñor b,bee,train\nc,bee,valid"
    test = load(tmp_path, text)
    assert (levels(test), test.labels.tolist()) == ([2], [1])
    assert test.provenance["split"] == "validation"
    assert levels(load(tmp_path, text, split="train")) == [0, 1]


def test_labels_follow_the_class_list(tmp_path):
    put(tmp_path)

    def labels(cells, **options):
        rows = [f"{file};{cell}" for file, cell in zip(FILES, cells.split(), strict=True)]
        return load(tmp_path, "\n".join(["file;label", *rows]), **options).labels.tolist()

    assert labels("10 2.0 0,0") == [10, 2, 0]
    assert labels("2 0 1", class_names=["x", "y", "z"]) == [2, 0, 1]
    assert labels("10 2.0 1", class_names=["1", "10", "2"]) == [1, 2, 0]
    with pytest.raises(ValueError, match=r"from 1 to 3.*Subtract 1"):
        labels("1 2 3")
    with pytest.raises(ValueError, match=r"labels\.csv.*subtract 1.*classes\.txt"):
        labels("1 2 3", classes=3)
    (tmp_path / "Classes.txt").write_text("cat\nNA\nant\n")
    assert labels("Ant cat. NA", classes=3) == [2, 0, 1]


def test_columns_can_be_named(tmp_path):
    put(tmp_path)
    text = "lesion,picture,dx,age\nx,7,nv,30\ny,c,mel,40"
    with pytest.raises(ValueError, match="`file_column`"):
        load(tmp_path, text)
    with pytest.raises(ValueError, match=r"`label_column`: one of .*'dx'"):
        load(tmp_path, text, file_column="picture")
    with pytest.raises(ValueError, match="Got 'dz'"):
        load(tmp_path, text, file_column="picture", label_column="dz")
    assert load(tmp_path, text, file_column="picture", label_column="DX").labels.tolist() == [1, 0]
    assert levels(load(tmp_path, "id\nc\n7", labelled=False)) == [2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Cannot find a column of file names"),
        ("label,pixel0,pixel1\n3,0,255", r"pixel values.*\.npz"),
        ("file,label\n", "no rows"),
        ("file\n7.png", "which column.*labels"),
        (CLEAN + "gone.png,ant", r"Line 5 .*'gone\.png'.*no such image"),
        (CLEAN + ",ant", "Line 5 .* must name an image"),
        (CLEAN + "x" * 5000 + ",ant", "no such image"),
        (CLEAN + "7.png,ant", "Lines 2 and 5 .*multi-label"),
        (CLEAN.replace("ant", "ant, red"), "Line 3 .* 3 cells"),
        (CLEAN.replace("ant", '"ant'), "quotes"),
        (CLEAN.replace("ant", ""), "Line 3 .* no label"),
        (CLEAN.replace("ant", "#N/A"), "Line 3 .* no label"),
        (CLEAN.replace("ant", "Sea lion."), "in line 3 and 'sea lion' in line 2"),
        ("id,weight\n7,8.5\nc,9", "names or whole numbers.*`label_column`"),
        ("id,ant,bee\n7,1,1", "Line 2 .* 2 classes.*`label_column`"),
    ],
    ids=lambda text: text[-20:],
)
def test_an_unfit_csv_is_refused_with_the_cause(tmp_path, text, message):
    put(tmp_path)
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text)


def test_missing_images_are_skipped_on_request(tmp_path):
    put(tmp_path)
    source = load(tmp_path, CLEAN + "gone.png,ant", skip_broken=True)
    assert levels(source) == [0, 1, 2]
    assert source.provenance["skipped"] == [str(tmp_path / "gone.png")]


@pytest.mark.parametrize("name", ["../private.png", "..\\private.png", "{}/private.png", "link"])
def test_a_name_may_lead_outside_only_on_request(tmp_path, name):
    put(tmp_path, ["private.png", "set/own.png"], first_level=9)
    folder = tmp_path / "set"
    (folder / "link.png").symlink_to(tmp_path / "private.png")
    text = f"file,label\n{folder}/own.png,ant\n{name.format(tmp_path)},bee"
    for skip_broken in (False, True):
        with pytest.raises(ValueError, match=r"Line 3 .*outside.*`allow_outside`"):
            load(folder, text, skip_broken=skip_broken)
    assert levels(load(folder, text, allow_outside=True)) == [10, 9]


def test_other_encodings_are_refused_with_the_fix(tmp_path):
    (tmp_path / "labels.csv").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        data.load(tmp_path / "labels.csv")


def test_a_csv_past_the_limit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    monkeypatch.delattr(class_lists, "read_text")
    with pytest.raises(ValueError, match="the limit for a CSV is 100 MiB"):
        data.load(tmp_path / "labels.csv")
