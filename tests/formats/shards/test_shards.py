import json
import os
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.formats.shards import parquet
from tests.formats.shards.sets import (
    CLASSES,
    number_of,
    picture,
    write_members,
    write_parquet,
    write_tar,
)

PARTS = {
    "train-00000-of-00002": range(10),
    "train-00001-of-00002": range(10, 17),
    "validation-00000-of-00001": range(17, 22),
}
WRITERS = {
    "snappy": lambda path, rows: write_parquet(path.with_suffix(".parquet"), rows),
    "plain": lambda path, rows: write_parquet(
        path.with_suffix(".parquet"), rows, compression="none", use_dictionary=False
    ),
    "tar": lambda path, rows: write_tar(path.with_suffix(".tar"), rows),
}


@pytest.fixture(params=WRITERS)
def root(request, tmp_path):
    for name, rows in PARTS.items():
        WRITERS[request.param](tmp_path / "set" / "data" / name, rows)
    return tmp_path / "set"


def contents(dataset):
    return [(number_of(image), label) for image, label in dataset]


def expected(numbers):
    return [(number, number % 3) for number in numbers]


def test_any_sample_of_any_split_can_be_read(root):
    train, order = gr.open_shards(root, "train"), [16, 0, 9, 10, 3, 16, -1]
    assert contents(train[index] for index in order) == expected([16, 0, 9, 10, 3, 16, 16])
    assert contents(gr.open_shards(root, "val")) == expected(range(17, 22))
    assert contents(pickle.loads(pickle.dumps(train)).sample([12, 2])) == expected([12, 2])
    assert (len(gr.open_shards(root)), train.num_classes, train.names[11]) == (22, 3, "11.jpg")
    with pytest.raises(gr.DataError, match="split 'test'; choose from train, validation"):
        gr.open_shards(root, "test")


@pytest.mark.parametrize("thread_pool", [True, False])
def test_workers_make_the_batches_on_the_fast_path(root, thread_pool):
    train = gr.open_shards(root, "train", gr.transforms.Resize(height=4, width=4))
    assert fused_fetch(train, train.batchify()) and number_of(train[5].image) == 5
    options = {"num_workers": 2, "thread_pool": thread_pool, "arrays": "numpy"}
    with gr.DataLoader(train, 5, shuffle=True, **options) as loader:
        seen = [row for batch in loader for row in contents(zip(*batch, strict=True))]
    assert sorted(seen) == expected(range(17)) != seen


def test_inspect_and_pack_take_them_and_write_nothing_else(root, tmp_path):
    before = sorted(root.rglob("*"))
    found = gr.inspect_path(root)
    assert (found.format, found.problems) == ("shards", [])
    assert sorted(found.total["classes"].values()) == [7, 7, 8]
    assert main(["pack", str(root), str(tmp_path / "packs"), "--workers", "0"]) == 0
    packed, train = gr.PackedDataset(tmp_path / "packs/train.arrow"), gr.open_any(root)["train"]
    assert contents(packed) == expected(range(17))
    assert getattr(packed, "classes", None) == getattr(train, "classes", None)
    assert packed.images.encoded(4) == picture(4)
    assert sorted(root.rglob("*")) == before
    with pytest.raises(gr.DataError, match=r"overwrit|input|source"):
        gr.pack(train, before[1])


def test_a_shard_that_is_missing_cut_or_changed_is_told(root):
    first, second, _ = sorted((root / "data").iterdir())
    train = gr.open_shards(root, "train")
    first.write_bytes(first.read_bytes()[:2048])
    with pytest.raises(gr.DataError, match="changed after it was opened"):
        train[0]
    with pytest.raises(gr.DataError, match=f"{first.name}.*again"):
        gr.open_shards(root, "train")
    assert gr.inspect_path(root).count("error") == 1
    first.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(gr.DataError, match="git lfs pull"):
        gr.open_shards(root, "train")
    first.unlink()
    with pytest.raises(gr.DataError, match="train-00000-of-00002: this shard is missing"):
        gr.open_shards(root, "train")
    assert len(gr.open_shards(root, "val")) == 5
    assert (
        len(gr.open_shards(root, "train", skip_unmatched=True)) == len(gr.open_shards(second)) == 7
    )


@pytest.mark.parametrize("kind", WRITERS)
@given(data=st.data())
def test_damage_gives_a_data_error_or_nothing(tmp_path, kind, data):
    path = WRITERS[kind](tmp_path / "shard", range(5))
    damaged = bytearray(path.read_bytes())
    for _ in range(3):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(damaged)
    found = gr.inspect_path(path)
    assert found.problems or found.splits["all"]["images"] == 5


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["imagenet1k-train-0000", "imagenet1k-validation-00"], ["train", "validation"]),
        (["default/train/0000", "default/test/0000"], ["train", "test"]),
        (["test_easy-00000-of-00001-ab12", "extra-00000-of-00001"], ["extra", "test_easy"]),
        (["00/000", "01/000", "contest-0"], ["all"]),
    ],
)
def test_splits_come_from_names_and_folders(tmp_path, names, splits):
    for name in names:
        write_tar(tmp_path / f"{name}.tar", [1])
    assert list(gr.open_any(tmp_path)) == splits


def test_patterns_choose_among_several_sets(tmp_path):
    for name, number in {"a/train-00": 0, "a/train-01": 1, "b/train-00": 2}.items():
        write_tar(tmp_path / f"{name}.tar", [number])
    with pytest.raises(gr.DataError, match="holds several sets"):
        gr.open_shards(tmp_path)
    for pattern in ("a/train-{00..01}.tar", "a/*.tar", "a/{train-00,*1}.tar"):
        assert contents(gr.open_shards(tmp_path / pattern)) == expected([0, 1])
    with pytest.raises(gr.DataError, match=r"train-02.tar: this shard is missing"):
        gr.open_shards(tmp_path / "a/train-{00..02}.tar")
    for pattern in ("{0..999999999}.tar", "{a,b.tar"):
        with pytest.raises(gr.DataError, match="correct"):
            gr.open_shards(tmp_path / pattern)
    write_tar(tmp_path / "a/train-03.tar", [3])
    for source in ("a", "a/*.tar"):
        with pytest.raises(gr.DataError, match=r"train-02\.tar: this shard is missing"):
            gr.open_shards(tmp_path / source)


def test_a_download_beside_its_images_is_not_the_set(tmp_path):
    write_tar(tmp_path / "photos2007.tar", [1])
    (tmp_path / "1.jpg").write_bytes(picture(1))
    assert gr.inspect_path(tmp_path).format != "shards"


def test_class_names_keep_the_files_order_and_withheld_labels_are_not_classes(tmp_path):
    write_parquet(tmp_path / "train-0.parquet", [0, 1, 2], {"label": [0, None, 2]})
    write_parquet(tmp_path / "train-1.parquet", [3], {"label": [0]}, classes=["moth", "owl"])
    write_parquet(tmp_path / "test.parquet", [4, 5], {"label": [-1, -1]})
    with pytest.raises(gr.DataError, match=r"#1 .1.jpg.: has no label"):
        gr.open_any(tmp_path)
    train, test = gr.open_any(tmp_path, skip_unmatched=True).values()
    assert (train.classes, contents(train)) == ((*CLASSES, "owl"), [(0, 0), (2, 2), (3, 2)])
    assert list(map(number_of, test)) == [4, 5]


@pytest.mark.parametrize("write", ["parquet", "tar"])
def test_typed_labels_are_numbered_alike_in_every_split(tmp_path, write):
    for split, texts in {"train": ["007", "b e\u0301", "NA"], "test": ["z", "007"]}.items():
        if write == "tar":
            lines = [f"{text}\r\n".encode("utf-8-sig") for text in texts]
            write_tar(tmp_path / f"{split}.tar", range(len(texts)), "txt", lines)
        else:
            write_parquet(tmp_path / f"{split}.parquet", range(len(texts)), {"text": texts}, None)
    train, test = (gr.open_shards(tmp_path, split) for split in ("train", "test"))
    assert (train.texts, train.alphabet) == (["007", "b é", "NA"], test.alphabet)
    assert test.decode(test[0].target) == "z"
    named = gr.open_shards(tmp_path, "test", label_kind="classes")
    assert (named.classes, named.labels.tolist()) == (("007", "NA", "b é", "z"), [3, 0])
    with pytest.raises(gr.DataError, match=r"#0.*'z' \(U\+007A\) is not in the alphabet"):
        gr.open_shards(tmp_path, "test", alphabet="07")


def test_columns_are_chosen_or_asked_for(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [0, 1], {"fine": [2, 3], "coarse": [1, 0]})
    with pytest.raises(gr.DataError, match="could be in 'fine', 'coarse'"):
        gr.open_shards(path)
    assert gr.open_any(path, label_column="coarse")["all"].labels.tolist() == [1, 0]
    with pytest.raises(gr.DataError, match=r"#1: expected a label from 0 to 2.*found 3"):
        gr.open_shards(path, label_column="fine")
    with pytest.raises(gr.DataError, match="expected labels in 'x', found the columns 'fine'"):
        gr.open_shards(path, label_column="x")
    write_parquet(path, [0, 1], {"age": [1.5, 30.0]}, None)
    with pytest.raises(gr.DataError, match="label_column='age'"):
        gr.open_shards(path)
    assert contents(gr.open_shards(path, label_column="age")) == [(0, 1.5), (1, 30)]
    assert contents(gr.open_shards(path, columns={"image": 0, "label": 1})) == [(0, 1.5), (1, 30)]


def test_strings_under_label_may_be_classes_or_texts(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [0, 1, 2], {"label": ["a", "A", "a"]}, None)
    with pytest.raises(gr.DataError, match="label_kind='classes' or label_kind='text'"):
        gr.open_shards(path)
    assert gr.open_shards(path, columns={"text": "label"}).texts == ["a", "A", "a"]
    with pytest.raises(gr.DataError, match="spelled almost alike"):
        gr.open_shards(path, label_kind="classes")


@pytest.mark.parametrize("form", [lambda path: {"bytes": None, "path": path}, str])
def test_a_file_of_paths_is_read_as_any_table_is(tmp_path, form):
    for number in (1, 2):
        (tmp_path / f"{number}.jpg").write_bytes(picture(number))
    images = [form(str(tmp_path / "2.jpg")), form("3.jpg"), form("1.jpg")]
    path = write_parquet(tmp_path / "a.parquet", [], {"image": images, "label": [0, 1, 2]}, None)
    with pytest.raises(gr.DataError, match=r"#1: .*'3\.jpg', which names none"):
        gr.open_shards(path)
    assert contents(gr.open_shards(path, skip_unmatched=True)) == [(2, 0), (1, 2)]


def test_more_rows_than_the_file_has_room_for_are_refused(tmp_path):
    pq.write_table(pa.table({"image": pa.nulls(1 << 20, pa.binary())}), tmp_path / "a.parquet")
    with pytest.raises(gr.DataError, match=r"has 1,048,576 rows in .* bytes"):
        gr.open_shards(tmp_path / "a.parquet")


def test_among_embedded_images_a_stored_path_is_never_opened(tmp_path):
    (tmp_path / "1.jpg").write_bytes(picture(1))
    images = [{"bytes": picture(2), "path": None}, {"bytes": None, "path": str(tmp_path / "1.jpg")}]
    dataset = gr.open_shards(write_parquet(tmp_path / "a.parquet", [], {"image": images}, None))
    assert number_of(dataset[0]) == 2
    with pytest.raises(gr.DataError, match=r"#1 .*has no image's bytes"):
        dataset[1]


@pytest.mark.parametrize(
    ("options", "reads"),
    [
        ({"compression": "none"}, 3),  # with a dictionary, which has the repeated image once
        (
            {
                "compression": "none",
                "use_dictionary": False,
                "write_batch_size": 1,
                "data_page_size": 1,
            },
            3,
        ),
        ({"compression": "zstd"}, 12),
    ],
)
def test_an_uncompressed_row_group_is_read_once_whatever_the_cache(
    tmp_path, monkeypatch, options, reads
):
    numbers, calls, read = [1, 2, 1, 3, *range(4, 12)], [], parquet._read_group
    monkeypatch.setattr(parquet, "CACHE_BYTES", 0)
    monkeypatch.setattr(parquet, "_read_group", lambda *a: calls.append(a) or read(*a))
    images = gr.open_shards(write_parquet(tmp_path / "a.parquet", numbers, **options)).images
    for index in np.arange(12).reshape(3, 4).T.flat:
        assert images.encoded(index) == picture(numbers[index])
    assert len(calls) == reads


def test_shuffling_compressed_groups_past_the_cache_warns_once(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CACHE_BYTES", 0)
    dataset = gr.open_shards(write_parquet(tmp_path / "a.parquet", [1] * 64, row_group_size=32))
    with pytest.warns(gr.DataWarning, match="write a pack") as caught:
        for index in [0, 63] * 50:
            dataset.images.encoded(index)
    assert len(caught) == 1


def test_members_are_matched_by_key_in_any_order_and_their_names_stay_text(tmp_path):
    members = [
        ("./a/1.cls", "5\n"),
        ("../../2.JPEG", picture(2)),
        ("./a/._1.jpg", "litter"),
        ("./a/1.jpg", picture(1)),
        ("./a/1.mask.png", picture(9)),
        ("../../2.cls", "007"),
        ("README.md", "words"),
    ]
    path = write_members(tmp_path / "deep/down/a.tar", members)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("3.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "a/1.jpg"
        archive.addfile(link)
    with pytest.raises(gr.DataError, match=r"3.jpg.: is a link"):
        gr.open_shards(path)
    dataset = gr.open_shards(path, skip_unmatched=True)
    assert (contents(dataset), dataset.names) == ([(1, 5), (2, 7)], ["./a/1.jpg", "../../2.JPEG"])
    assert (dataset.paths, os.listdir(tmp_path)) == ([f"{path}#0", f"{path}#1"], ["deep"])
    assert contents(gr.open_shards(path, image_column="mask.png", skip_unmatched=True)) == [(9, 5)]


def test_json_members_give_labels(tmp_path):
    labels = [json.dumps({"label": number, "caption": f"n{number}"}) for number in (2, 0)]
    path = write_tar(tmp_path / "a.tar", [1, 2], "json", labels)
    assert gr.open_shards(path, classes=CLASSES).labels.tolist() == [2, 0]
    assert gr.open_shards(path, label_column="json.caption").texts == ["n2", "n0"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:1024], "is cut off"),
        (lambda data: data[:1024] + b"x" + data[1025:], "at byte 1,024, found damage"),
        (lambda data: data + data, "another archive"),
        (lambda data: b"\x1f\x8b" + data, "is compressed"),
    ],
)
def test_a_tar_is_never_read_in_part(tmp_path, damage, message):
    path = write_tar(tmp_path / "a.tar", [0, 1])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gr.DataError, match=message):
        gr.open_shards(path)
