import os
import re

import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.formats.reid.sets import write_image

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def write(root, names):
    for name in names:
        write_image(root / name)
    return root


def people(root, **options):
    return {
        split: sorted(
            {(own.identity_names[p], c) for p, c in zip(own.pids, own.cameras, strict=True)}
        )
        for split, own in gr.open_any(root, **options).items()
    }


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        ("{camera}/{identity:w}-*", ["yard/ana-1.jpg", "door/bo-x-2.JPG"], [("ana", 2), ("bo", 1)]),
        ("{identity}-{:d}.jpg", ["mary-ann-1.jpg", "mary-2.jpg"], [("mary", -1), ("mary-ann", -1)]),
        (
            "**/c{camera}_{identity:d}",
            ["c12_7.jpg.jpg", "a/b/c3_007.png"],
            [("0007", 3), ("0007", 12)],
        ),
        ("img\\{identity}\\{identity}_*", ["img/a_b/a_b_1.jpg", "plots/x.png"], [("a_b", -1)]),
        ("{identity}_c{camera}*", ["0002_c12s1_0451_03.jpg"], [("0002", 12)]),
        ("{identity}_{camera}_*", ["7_door_1.jpg", "-1_door_2.jpg"], [("7", 1)]),
        ("{identity}_*", ["0002_c1s1_0451_03.jpg"], [("0002", -1)]),
        ("{identity}/*.*", ["a/1.jpg"], [("a", -1)]),
        ("{identity}/**", ["a/b/1.jpg"], [("a", -1)]),
        ("[v1]/{identity}", ["[v1]/Zoe\u0301.jpg"], [("Zo\xe9", -1)]),
    ],
)
def test_a_template_gives_identities_and_cameras(tmp_path, pattern, names, expected):
    assert people(write(tmp_path, names), pattern=pattern, test_fraction=0) == {"train": expected}


@pytest.mark.parametrize(
    "pattern",
    [
        "set_{split}/{identity}_{camera}",
        {
            "train": "set_train/{identity}_{camera}",
            "probe": "set_probe/{identity}_{camera}",
            "test": "*_test/{identity}_{camera}",
        },
    ],
)
def test_splits_number_their_cameras_together(tmp_path, pattern):
    write(tmp_path, ["set_train/a_door.jpg", "set_probe/b_yard.jpg", "set_test/b_door.jpg"])
    expected = {"train": [("a", 1)], "query": [("b", 2)], "gallery": [("b", 1)]}
    assert people(tmp_path, pattern=pattern) == expected
    assert gr.open_reid(tmp_path, "query", pattern=pattern).cameras.tolist() == [2]


@pytest.mark.parametrize("stray", ["train/notes.jpg", "dev/b_1.jpg"])
def test_an_image_that_fits_no_template_is_refused_or_skipped(tmp_path, stray):
    write(tmp_path, ["train/a_1.jpg", stray])
    with pytest.raises(gr.DataError, match=rf"{os.path.basename(stray)}: expected.*skip_unmatched"):
        gr.open_reid(tmp_path, pattern="{split}/{identity}_*")
    assert len(gr.open_reid(tmp_path, pattern="{split}/{identity}_*", skip_unmatched=True)) == 1


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{id}/*", "with the field {identity}"),
        ("{identity}/{cam}", "found '{cam}'"),
        ("{identity}/{camera", "found '{'"),
        ({"trian": "{identity}/*"}, "not 'trian'"),
        ({"train": "{identity}/*", "test": "{identity}/{camera}"}, "only some splits"),
        ("{identity}" + "_*" * 20, "over 16"),
        ("elsewhere/{identity}/*", r"no image fits.*pattern='{identity}/\*'"),
    ],
)
def test_a_wrong_pattern_is_explained(tmp_path, pattern, message):
    with pytest.raises(gr.DataError, match=message):
        gr.open_reid(write(tmp_path, ["a/1.jpg", "b/1.jpg"]), pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "name", "readings"),
    [
        ("{identity}-*", "mary-ann-1.jpg", ["mary-ann", "mary"]),
        ("*_{identity}", "x_ana_lima.jpg", ["ana_lima", "lima"]),
    ],
)
def test_a_name_that_fits_in_two_ways_is_refused_with_a_pattern_for_each(
    tmp_path, pattern, name, readings
):
    with pytest.raises(gr.DataError, match="its identity may be") as caught:
        gr.open_reid(write(tmp_path, [name]), pattern=pattern)
    advised = re.findall(r"(?:pattern=| or )'(\S*{\S*)'", str(caught.value))
    found = [people(tmp_path, pattern=each, test_fraction=0)["train"][0][0] for each in advised]
    assert found == readings


def test_prcc_counts_the_camera_that_its_protocol_leaves_out(tmp_path):
    write(tmp_path, [f"test/{camera}/001/cropped_rgb001.jpg" for camera in "ABC"])
    assert gr.open_reid(tmp_path, "query").report.counts["images in B left out"] == 1


def test_the_advised_flag_opens_the_set(tmp_path, capsys):
    write(tmp_path, [f"{split}_images/{n}_a.jpg" for n, split in enumerate(["train", "probe"])])
    with pytest.raises(gr.DataError) as caught:
        gr.open_reid(tmp_path)
    flag = str(caught.value).partition("--pattern '")[2].partition("'")[0]
    assert (
        main(["pack", str(tmp_path), str(tmp_path / "packs"), "--pattern", flag, "--workers", "0"])
        == 0
    )
    assert gr.open_reid(tmp_path / "packs", "query").pids.tolist() == [1]


@pytest.mark.parametrize(
    ("layout", "names", "expected"),
    [
        (
            "LTCC",
            ["train/000_1_c4_000010.png", "query/005_2_c11_000003.png", "test/005_1_c2_000007.png"],
            {"train": [("0000", 4)], "query": [("0005", 11)], "gallery": [("0005", 2)]},
        ),
        (
            "PRCC",
            [f"{kind}/train/092/B_cropped_rgb001.jpg" for kind in ("rgb", "sketch")]
            + [f"rgb/test/{camera}/001/cropped_rgb001.jpg" for camera in "ABC"],
            {"train": [("092", 2)], "query": [("001", 3)], "gallery": [("001", 1)]},
        ),
        (
            "Occluded-REID",
            [f"{kind}_body_images/001/001_01.tif" for kind in ("occluded", "whole")],
            {"query": [("0001", -1)], "gallery": [("0001", -1)]},
        ),
    ],
)
def test_benchmarks_of_stills(tmp_path, layout, names, expected):
    for shade, name in enumerate(names):
        write_image(tmp_path / "download" / name, shade)
    assert people(tmp_path) == expected
    assert gr.open_reid(tmp_path, "query").layout == layout


@pytest.mark.parametrize(
    ("frames", "still", "cameras"),
    [
        (
            "i-LIDS-VID/sequences/cam{c}/person00{n}/cam{c}_person00{n}_{f:05}.png",
            "i-LIDS-VID/images/cam{c}/person00{n}/cam{c}_person00{n}.png",
            "12",
        ),
        (
            "prid/multi_shot/cam_{c}/person_000{n}/{f:04}.png",
            "prid/single_shot/cam_{c}/person_000{n}.png",
            "ab",
        ),
    ],
)
def test_benchmarks_of_clips(tmp_path, frames, still, cameras):
    values = [{"c": c, "n": n, "f": f} for c in cameras for n in (1, 2) for f in (1, 2, 3)]
    write(tmp_path, {name.format(**each) for each in values for name in (frames, still)})
    clips = gr.Clips(gr.open_reid(tmp_path, test_fraction=0), None)
    assert (clips.pids.tolist(), clips.cameras.tolist()) == ([1, 2, 1, 2], [1, 1, 2, 2])
    assert clips.lengths.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("listing", "layout"),
    [("vric_{}.txt", "VRIC"), ("{}_list.txt", "manifest"), ("lists/{}.txt", "manifest")],
)
def test_a_list_for_each_split(tmp_path, listing, layout):
    (tmp_path / "lists").mkdir()
    for split, pid, camera in (("train", 1, 7), ("probe", 5, 8), ("gallery", 5, 9)):
        write_image(
            tmp_path / ("images" if "/" in listing else f"{split}_images") / f"MVI_{camera}.jpg"
        )
        (tmp_path / listing.format(split)).write_text(f"MVI_{camera}.jpg {pid} {camera}\n")
    assert people(tmp_path) == {"train": [("1", 7)], "query": [("5", 8)], "gallery": [("5", 9)]}
    assert gr.open_reid(tmp_path).layout == layout


@pytest.mark.parametrize("is_renumbered", [False, True])
def test_veri_wild_in_both_releases(tmp_path, is_renumbered):
    rows = [("00001/000001", 23), ("00002/000002", 41), ("00002/000003", 42)]
    lists = write(tmp_path, (f"images/{name}.jpg" for name, _ in rows)) / "train_test_split"
    lists.mkdir()
    info = "".join(f"{name};{camera};2018-03-01 10:00:00;a b;car;red\n" for name, camera in rows)
    (lists / "vehicle_info.txt").write_text(f"id/image;Camera ID;Time;Model;Type;Color\n{info}")
    files = ["train_list", "test_3000_query", "test_3000"]
    if is_renumbered:
        files = ["train_list_start0", "test_3000_id_query", "test_3000_id"]
    for file, (name, camera) in zip(files, rows, strict=True):
        (lists / f"{file}.txt").write_text(f"{name}.jpg 0 {camera}" if is_renumbered else name)
    expected = {"train": [("1", 23)], "query": [("2", 41)], "gallery": [("2", 42)]}
    assert people(tmp_path) == people(lists / f"{files[2]}.txt") == expected


def test_a_table_in_each_split(tmp_path):
    for split, who in (("train", "Ana"), ("query", "Bo")):
        write_image(tmp_path / split / "1.jpg")
        (tmp_path / split / "metadata.csv").write_text(f"file_name,identity\n1.jpg,{who}")
    assert people(tmp_path) == {"train": [("Ana", -1)], "query": [("Bo", -1)]}


def test_a_table_in_the_only_split_is_not_passed_over(tmp_path):
    table = write(tmp_path, ["train/day1/1.jpg"]) / "train/metadata.csv"
    table.write_text("file_name,identity\nday1/1.jpg,Ana")
    assert people(tmp_path) == {"train": [("Ana", -1)]}
    table.write_text("file_name,caption\nday1/1.jpg,a red coat")
    with pytest.raises(gr.DataError, match="which column holds the identity"):
        gr.open_reid(tmp_path)


@pytest.mark.parametrize(
    "tables",
    [
        {"train": ["a,train", "d,val"], "test": ["b,query", "c,gallery"]},
        {"train": ["a,train"], "query": ["b,test"], "gallery": ["c,test"]},
    ],
)
def test_a_column_of_splits_divides_the_split_of_its_table(tmp_path, tables):
    write(tmp_path, [f"{name}.jpg" for name in "abcd"])
    for split, rows in tables.items():
        lines = [f"{row[0]}.jpg,{row}" for row in rows]
        (tmp_path / f"{split}.csv").write_text("\n".join(["path,identity,split", *lines]))
    assert people(tmp_path) == {"train": [("a", -1)], "query": [("b", -1)], "gallery": [("c", -1)]}


def test_an_unknown_split_is_not_trained_on(tmp_path):
    with pytest.raises(gr.DataError, match="as the split, not 'dev'"):
        people(write(tmp_path, ["train_a.jpg", "dev_b.jpg"]), pattern="{split:w}_{identity}")
