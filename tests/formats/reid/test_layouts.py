import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.core.errors import DataError, Report
from gluon_reid.formats.format import Evidence, Source
from gluon_reid.formats.reid.dataset import open_reid
from gluon_reid.formats.reid.format import FORMAT
from gluon_reid.formats.reid.records import SPLITS, Record, ReidOptions, Request
from gluon_reid.formats.reid.splits import assign_splits
from tests.formats.reid.sets import GALLERY, LAYOUTS, ROWS, write_image, write_people, write_set

each_layout = pytest.mark.parametrize("layout", LAYOUTS)


def read(root, report=None, **options):
    return gr.open_any(root, report, "reid", **options)


def is_reid(root):
    return FORMAT.recognise(Source(root)) is Evidence.MARKED


def pairs(found):
    return {
        split: sorted(zip(columns.pids.tolist(), columns.cameras.tolist(), strict=True))
        for split, columns in found.items()
    }


@each_layout
def test_layout_is_recognised_and_read_in_sorted_order(tmp_path, layout):
    found = read(write_set(tmp_path, layout))
    assert is_reid(tmp_path)
    assert pairs(found) == ROWS
    for split, columns in found.items():
        assert columns.layout == LAYOUTS[layout][0]
        assert list(columns.paths) == sorted(columns.paths)
        assert all(map(os.path.isfile, columns.paths))
        assert gr.open_reid(tmp_path, split).paths == columns.paths


@each_layout
def test_litter_is_ignored(tmp_path, layout):
    write_set(tmp_path, layout)
    for folder in [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]:
        for name in ("Thumbs.db", ".DS_Store", "._0002_c1s1_000451_03.jpg", "._manifest.csv"):
            (folder / name).write_bytes(b"\0\5")
        write_image(folder / "__MACOSX" / "0009_c1s1_000451_03.jpg")
    assert pairs(read(tmp_path)) == ROWS


@each_layout
def test_every_usual_suffix_is_read(tmp_path, layout):
    write_set(tmp_path, layout, suffixes=[".jpg.jpg", ".JPG", ".jpeg", ".png"])
    assert pairs(read(tmp_path)) == ROWS


@each_layout
@pytest.mark.parametrize("folder", ["2024_c3/set-1", "mes données [1]/0005_c9_"])
def test_the_root_is_not_parsed_and_its_parent_opens_too(tmp_path, layout, folder):
    root = write_set(tmp_path / folder, layout)
    assert pairs(read(root)) == pairs(read(root.parent)) == ROWS


@each_layout
def test_junk_is_counted_and_id_zero_stays_in_the_gallery(tmp_path, layout):
    write_set(tmp_path, layout, {**ROWS, "gallery": [*GALLERY, (-1, 1), (-1, 2), (0, 3)]})
    report = Report()
    assert pairs(read(tmp_path, report))["gallery"] == [(0, 3), *GALLERY]
    assert report.counts["junk images left out"] == 2
    assert report.counts["distractors"] == (0 if layout.startswith("msmt") else 1)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "manifest"])
def test_a_stray_image_is_an_error_that_can_be_skipped(tmp_path, layout):
    write_set(tmp_path, layout)
    write_image(tmp_path / LAYOUTS[layout][1]["train"] / "notes.jpg")
    if layout.startswith("msmt"):
        with open(tmp_path / "list_train.txt", "a") as listing:
            listing.write("notes.jpg 2\n")
    with pytest.raises(DataError, match=r"notes\.jpg.*expected .*{identity.*skip_unmatched=True"):
        read(tmp_path)
    report = Report()
    assert pairs(read(tmp_path, report, skip_unmatched=True)) == ROWS
    assert sum(report.counts.values()) == 1


def test_no_picture_is_passed_over_in_silence(tmp_path):
    folder = write_set(tmp_path, "market") / "query"
    write_image(folder / "more" / "0040_c3s1_000451_03.jpg")
    (folder / "0041_c3s1_000451_03.PSD").touch()
    report = Report(collect=True)
    assert pairs(read(tmp_path, report))["query"] == [*ROWS["query"], (40, 3)]
    assert [problem.where[-4:] for problem in report.problems] == [".PSD"]


def test_cuhk03_opens_detected_unless_labeled_is_named(tmp_path):
    for kind in ("detected", "labeled"):
        write_set(tmp_path / "cuhk03-np" / kind, "cuhk03")
    assert "detected" in Path(read(tmp_path)["train"].paths[0]).parts
    assert "labeled" in Path(read(tmp_path / "cuhk03-np/labeled")["train"].paths[0]).parts


def test_msmt17_val_joins_train_on_request(tmp_path):
    write_set(tmp_path, "msmt_v1")
    write_image(tmp_path / "train/0000/0000_000_14_0303morning_0008_0.jpg")
    (tmp_path / "list_val.txt").write_text("0000/0000_000_14_0303morning_0008_0.jpg 0\n")
    assert pairs(read(tmp_path)) == ROWS
    assert pairs(read(tmp_path, include_val=True))["train"] == [(0, 14), *ROWS["train"]]


def test_two_sets_under_one_root_are_ambiguous_but_stray_pictures_are_not(tmp_path):
    write_set(tmp_path / "market", "market")
    write_people(tmp_path, {"plots": 1, "screenshots": 1})
    assert pairs(read(tmp_path)) == ROWS
    write_set(tmp_path / "veri", "veri")
    with pytest.raises(DataError, match=r"several re-ID sets \(market, veri\)"):
        read(tmp_path)


def test_a_folder_that_is_no_set_says_what_was_expected(tmp_path):
    write_image(tmp_path / "images/a.png")
    assert not is_reid(tmp_path)
    with pytest.raises(DataError, match=r"expected a re-ID layout, found images"):
        read(tmp_path)
    with pytest.raises(DataError, match="no such folder"):
        read(tmp_path / "absent")


def test_a_table_of_texts_is_not_taken_for_a_manifest(tmp_path):
    write_image(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("file,text\na.png,hello\n")
    assert not is_reid(tmp_path)
    (tmp_path / "labels.csv").write_text("file,person\na.png,Ana\n")
    assert is_reid(tmp_path)


PEOPLE = {f"person {letter}": 5 for letter in "abcdefghijkl"}


def held_out(root, **options):
    return set(read(root, **options)["query"].identity_names.values())


def test_a_set_without_splits_gets_a_seeded_one_that_survives_a_move(tmp_path):
    root = write_people(tmp_path / "a", PEOPLE)
    found = read(root)
    assert [len(found[split].paths) for split in SPLITS] == [45, 3, 12]
    assert not found["train"].has_cameras
    assert held_out(root).isdisjoint(found["train"].identity_names.values())
    assert held_out(root) == held_out(shutil.copytree(root, tmp_path / "b"))
    assert held_out(root) != held_out(root, split_seed=1)
    assert list(read(root, test_fraction=0)) == ["train"]
    assert list(read(root, test_fraction=1)) == ["query", "gallery"]


def test_trained_identities_are_never_held_out(tmp_path):
    usual = held_out(write_people(tmp_path, PEOPLE))
    query = open_reid(tmp_path, "query", trained_identities=usual)
    assert (query.num_classes, query.is_drawn) == (3, True)
    assert usual.isdisjoint(query.identity_names.values())
    assert not gr.open_reid(write_set(tmp_path / "market", "market"), "query").is_drawn


def test_ignoring_cameras_holds_out_the_same_identities(tmp_path):
    write_people(tmp_path, dict(list(PEOPLE.items())[:6]), cameras=1)
    write_people(tmp_path, dict(list(PEOPLE.items())[6:]), cameras=2)
    assert held_out(tmp_path) == held_out(tmp_path, ignore_cameras=True)
    assert not read(tmp_path, ignore_cameras=True)["query"].has_cameras


def test_junk_and_distractor_folders_in_a_set_without_splits(tmp_path):
    found = read(write_people(tmp_path, {**PEOPLE, "-1": 2, "0000": 3}))
    assert [found[split].pids.tolist().count(0) for split in SPLITS] == [0, 0, 3]
    assert sum(len(columns.paths) for columns in found.values()) == 63


@pytest.mark.parametrize("name", ["test", "val"])
def test_queries_are_drawn_from_a_lone_test_folder(tmp_path, name):
    write_people(tmp_path / "train", {"Ana": 2, "Bo": 2})
    write_people(tmp_path / name, {"Cy": 4, "Di": 1})
    found = read(tmp_path)
    assert [found[split].pids.tolist() for split in SPLITS] == [[1, 1, 2, 2], [3], [3, 3, 3, 4]]


def test_cameras_come_from_subfolders_and_never_from_a_chance_name(tmp_path):
    for person in ("Ana", "Bo"):
        for camera in ("cam1", "Camera 12"):
            write_image(tmp_path / "by_camera" / person / camera / "1.png")
    assert read(tmp_path / "by_camera", test_fraction=0)["train"].cameras.tolist() == [12, 1] * 2
    write_image(write_people(tmp_path / "plain", {"Ana": 2, "Bo": 2}) / "Ana/c3_x.png")
    assert not read(tmp_path / "plain")["train"].has_cameras


def test_one_name_without_a_camera_among_many_with_is_an_error(tmp_path):
    write_image(write_people(tmp_path, {"Ana": 4, "Bo": 4}, cameras=2) / "Ana/notes.jpg")
    with pytest.raises(DataError, match=r"notes\.jpg.*ignore_cameras=True.*skip_unmatched=True"):
        read(tmp_path)
    assert len(read(tmp_path, ignore_cameras=True, test_fraction=0)["train"].paths) == 9


def test_without_cameras_a_query_cannot_find_its_own_copy(tmp_path):
    query = read(write_set(tmp_path, "veri"))["query"].paths[0]
    shutil.copy(query, tmp_path / "image_test")
    assert len(read(tmp_path)["gallery"].paths) == 4
    with pytest.warns(gr.DataWarning, match="copies of queries"):
        assert len(gr.open_reid(tmp_path, "gallery", ignore_cameras=True)) == 3


@given(
    cameras=st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=7), min_size=2, max_size=9),
    seed=st.integers(0, 99),
    fraction=st.floats(0.01, 0.99),
)
def test_a_drawn_split_loses_nothing_leaks_nothing_and_can_be_scored(cameras, seed, fraction):
    records = [
        Record(f"/{person}/{number}.jpg", str(person), camera, "")
        for person, own in enumerate(cameras)
        for number, camera in enumerate(own)
    ]
    request = Request(SPLITS, ReidOptions(test_fraction=fraction, split_seed=seed), Report())
    drawn = assign_splits(records, request)
    train, query, gallery = ([p for p in drawn if p.split == split] for split in SPLITS)
    assert sorted(p[:3] for p in train + query + gallery) == sorted(p[:3] for p in records)
    assert sorted(assign_splits(records[::-1], request)) == sorted(drawn)
    assert train and gallery
    assert {p.identity for p in train}.isdisjoint(p.identity for p in query + gallery)
    assert bool(query) == any(len(own) > 1 for own in cameras)
    for record in query:
        matches = {p.camera for p in gallery if p.identity == record.identity}
        several_cameras = len(set(cameras[int(record.identity)])) > 1
        assert matches - {record.camera} if several_cameras else matches


@pytest.mark.parametrize("option", [{"test_fraction": 25}, {"split_seed": -1}])
def test_bad_options_are_refused(option):
    with pytest.raises(DataError, match=next(iter(option))):
        ReidOptions(**option)
