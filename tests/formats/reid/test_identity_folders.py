import os

import pytest

import gluon_reid as gr
from tests.formats.reid.sets import write_image, write_people, write_set

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def write(root, *names):
    for name in names:
        write_image(root / name)
    return root


def people(root, split="train", **options):
    found = gr.open_reid(root, split, **{"test_fraction": 0} | options)
    names = [found.identity_names[pid] for pid in found.pids]
    return sorted(zip(names, found.cameras.tolist(), strict=True))


@pytest.mark.parametrize("cameras", ["cam1 cam2", "Camera_01 camera 2", "cam_a camB", "c1 c2"])
@pytest.mark.parametrize("split", ["", "Train/"])
def test_cameras_above_people(tmp_path, cameras, split):
    cameras = cameras.split(" ", 1)
    write(tmp_path, *(f"{split}{c}/{who}/1.jpg" for c in cameras for who in ("Ana", "Bo")))
    assert people(tmp_path) == [("Ana", 1), ("Ana", 2), ("Bo", 1), ("Bo", 2)]


def test_under_a_camera_the_name_may_hold_the_person(tmp_path):
    write(tmp_path, "cam1/person07_1.jpg", "cam2/cam2_person07.jpg", "cam2/0008_c2s1_1.jpg")
    assert people(tmp_path) == [("0008", 2), ("person07", 1), ("person07", 2)]
    with pytest.raises(gr.DataError, match=r"009_45\.bmp: expected .*{identity}.*pattern="):
        people(write(tmp_path, "cam1/009_45.bmp"))


def test_cameras_are_never_people(tmp_path):
    write(tmp_path, "cam1/0001_frame.jpg", "cam2/0001_frame.jpg")
    with pytest.raises(gr.DataError, match=r"found cam1, cam2.*'{camera}/{identity}_\*'"):
        people(tmp_path)


@pytest.mark.parametrize("names", [("Cam", "Cami"), ("c01", "c02")])
def test_people_may_be_named_almost_as_cameras(tmp_path, names):
    write(tmp_path, *(f"{name}/1.jpg" for name in names))
    assert people(tmp_path) == [(name, -1) for name in names]


@pytest.mark.parametrize(
    "names",
    [
        ["IMG_1.jpg", "DSC_2.jpg", "photo_3.jpg", "image-4.jpg"],
        ["2023-01-02.jpg", "2024-01-02.jpg", "20240102_1.jpg", "20240103_1.jpg"],
        ["0001.jpg", "0002.jpg", "0001_frame.jpg", "0002_frame.jpg"],
        [f"0a1b2c3d-c{n}-4e5f-8a9b-0c1d2e3f4a5b.jpg" for n in (123, 456)] + ["x.jpg", "y.jpg"],
    ],
)
def test_everyday_names_of_photos_name_no_person_and_no_camera(tmp_path, names):
    write(tmp_path, *(f"{who}/{name}" for who in ("Ana", "Bo") for name in names))
    assert people(tmp_path) == [("Ana", -1)] * 4 + [("Bo", -1)] * 4


def test_cameras_in_a_few_names_are_asked_about_if_they_could_be_scored_by(tmp_path):
    write(
        tmp_path, "Ana/cam1_a.jpg", *(f"{who}/{n}.jpg" for who in ("Ana", "Bo") for n in range(4))
    )
    assert {camera for _, camera in people(tmp_path)} == {-1}
    with pytest.raises(gr.DataError, match=r"0\.jpg: .*cam1_a\.jpg has.*ignore_cameras=True"):
        people(write(tmp_path, "Ana/cam2_a.jpg"))
    assert len(people(tmp_path, ignore_cameras=True)) == 10


def test_albums_and_numbered_photos_in_the_folders_of_people(tmp_path):
    albums = (f"{who}/{album}1.jpg" for who in ("Ana", "Bo") for album in ("", "old/", "trip/"))
    assert len(people(write(tmp_path / "own", *albums))) == 6
    faces = (f"n00000{who}/000{shot}_01.jpg" for who in (1, 2) for shot in (1, 2, 3))
    assert len(set(people(write(tmp_path / "vggface2", *faces)))) == 2


def test_an_identity_that_its_files_repeat_is_no_camera(tmp_path):
    write(tmp_path, "c11/c11_1.jpg", "c12/c12_1.jpg")
    assert people(tmp_path) == [("c11", -1), ("c12", -1)]


def test_prid_shares_only_its_first_200_people(tmp_path):
    names = (f"multi_shot/cam_{c}/person_020{n}/1.png" for c in "ab" for n in (0, 1))
    assert gr.open_reid(write(tmp_path, *names), test_fraction=0).num_classes == 3


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            [f"train/{c}/{who}/1.jpg" for c in ("door", "yard") for who in "ab"] + ["test/d/1.jpg"],
            "may be cameras",
        ),
        (["train/1/a.jpg", "test/A/2/a.jpg", "test/B/2/a.jpg"], "may be cameras"),
        ([f"{c}/00{who}/1.jpg" for c in "ABC" for who in (1, 2)], "several re-ID sets"),
        (["camera_north/ana_1.jpg", "camera_south/ana_1.jpg"], "may be cameras"),
        ([f"{c}/000{n}_c1s1_1.jpg" for c in ("door", "yard") for n in (1, 2)], "may be cameras"),
        ([f"{c}/000{n}_1.jpg" for c in ("north", "south") for n in (1, 2)], "may be cameras"),
        ([f"{c}/{who}-1.jpg" for c in ("door", "yard") for who in ("ana", "bo")], "may be cameras"),
        ([f"{c}/p0{n}_f{f}.jpg" for c in ("up", "down") for n in "12" for f in "12"], "may be cam"),
        (["A/1/a.jpg", "A/2/a.jpg", "B/1/a.jpg"], "has images in .*B as well"),
        (["train_images/1_a.jpg", "probe_images/2_a.jpg"], "named as splits"),
    ],
)
def test_folders_are_no_identities_where_something_says_otherwise(tmp_path, names, cause):
    with pytest.raises(gr.DataError, match=f"{cause}.*pattern="):
        people(write(tmp_path, *names))


@pytest.mark.parametrize("listing", ["test_ids.txt", "exp/train_id.txt", "splits.json"])
def test_a_stated_split_is_never_replaced_by_a_drawn_one_unasked(tmp_path, listing):
    write(tmp_path, "images/1/a.jpg", "images/2/a.jpg")
    (tmp_path / "exp").mkdir()
    (tmp_path / "train_log.txt").write_text("done")
    assert len(people(tmp_path)) == 2
    (tmp_path / listing).write_text("2")
    with pytest.raises(gr.DataError, match=r"state a split.*pattern='images/{identity}/\*'"):
        people(tmp_path)
    assert len(people(tmp_path, pattern="images/{identity}/*")) == 2


def test_train_all_is_left_out_beside_train_and_trained_on_without_it(tmp_path):
    write(tmp_path, "train_all/1/a.jpg", "train_all/1/b.jpg", "val/1/b.jpg", "gallery/2/a.jpg")
    assert len(people(tmp_path, include_val=True)) == 2
    write(tmp_path, "train/1/a.jpg", "multi-query/2/a.jpg")
    assert (len(people(tmp_path)), len(people(tmp_path, include_val=True))) == (1, 2)
    assert gr.open_reid(tmp_path).report.counts["images in train_all left out"] == 2


def test_person_zero_is_somebody_unless_the_set_shows_otherwise(tmp_path):
    counts = {"0000": 2, "0001": 2, "0002": 2}
    own = write_people(tmp_path / "own", counts)
    assert ("0000", -1) in people(own)
    assert ("0000", -1) in people(own, "query", test_fraction=1)
    assert ("0000", -1) not in people(write_people(tmp_path / "market", counts | {"-1": 1}))
    with pytest.raises(gr.DataError, match="may hold strangers"):
        people(write_people(tmp_path / "many", counts | {"0000": 11}))
    assert ("0000", -1) in people(tmp_path / "many", exact_names=True)


def test_composed_and_decomposed_folders_are_one_person(tmp_path):
    write(tmp_path, "Zo\xe9/1.jpg", "Zoe\u0301/2.jpg", "Bo/1.jpg")
    assert gr.open_reid(tmp_path, test_fraction=0).num_classes == 2


def test_no_picture_is_left_out_uncounted_whatever_its_suffix(tmp_path):
    write(tmp_path, "a/1.jpg", "a/2.JFIF", "b/1.jpe")
    (tmp_path / "a/notes.md").write_text("no picture")
    assert len(people(tmp_path)) == 3
    assert len(people(write(tmp_path, "a/4.jpg_large", "b/download"))) == 5
    with pytest.raises(gr.DataError, match=r"3\.psd.*skip_unmatched"):
        people(write(tmp_path, "a/3.psd"))


def test_the_folders_of_splits_may_be_in_any_case(tmp_path):
    write_set(tmp_path, "market")
    (tmp_path / "query").rename(tmp_path / "Query")
    assert len(people(tmp_path, "query")) == 2


def test_market_style_names_may_have_val_and_test(tmp_path):
    write(tmp_path, "train/1_c1_a.jpg", "val/1_c2_a.jpg", "test/2_c1_a.jpg", "test/2_c2_a.jpg")
    sizes = {name: len(split) for name, split in gr.open_any(tmp_path).items()}
    assert sizes == {"train": 1, "query": 1, "gallery": 1}
    assert len(people(tmp_path, include_val=True)) == 2


@pytest.mark.posix
def test_links_never_put_a_file_in_both_train_and_test(tmp_path):
    root = write(tmp_path / "ids", "train/a/c1.jpg", "gallery/b/c1.jpg", "gallery/b/c2.jpg")
    (root / "query").mkdir()
    os.symlink("../gallery/b", root / "query/b")
    assert len(people(root, "query")) == 2
    os.symlink("../train/a", root / "gallery/c")
    with pytest.raises(gr.DataError, match="also the training image"):
        people(root, "gallery")
    assert {name for name, _ in people(root, "gallery", skip_unmatched=True)} == {"b"}

    market = write(tmp_path / "market", "bounding_box_train/0001_c1s1_1_1.jpg")
    os.symlink("bounding_box_train", market / "bounding_box_test")
    with pytest.raises(gr.DataError, match="also the training image"):
        people(market, "gallery")


@pytest.mark.posix
@pytest.mark.parametrize("link", ["train", "test"])
def test_one_linked_file_is_not_tested_on_in_a_benchmark(tmp_path, link):
    names = {"train": "bounding_box_train/0001_c2_9.jpg", "test": "bounding_box_test/0003_c2_9.jpg"}
    linked = tmp_path / names.pop(link)
    write(tmp_path, "bounding_box_train/0001_c1_1.jpg", "bounding_box_test/0002_c1_1.jpg")
    write(tmp_path, *names.values())
    linked.symlink_to(tmp_path.joinpath(*names.values()))
    assert len(people(tmp_path)) == 2
    with pytest.raises(gr.DataError, match="also the training image"):
        people(tmp_path, "gallery")


def test_a_test_folder_is_not_added_to_a_stated_gallery(tmp_path):
    write(tmp_path, "query/a/1.jpg", "gallery/a/2.jpg", "test/a/1.jpg", "test/a/2.jpg")
    gallery = gr.open_reid(tmp_path, "gallery")
    assert (len(gallery), gallery.report.counts["images in test left out"]) == (1, 2)


def test_a_folder_of_unknown_people_is_one_person_only_on_request(tmp_path):
    write(tmp_path, "Ana/1.jpg", "Unknown/1.jpg", "Unknown/2.jpg")
    with pytest.raises(gr.DataError, match=r"'Unknown' may hold strangers.*exact_names=True"):
        people(tmp_path)
    assert ("Unknown", -1) in people(tmp_path, exact_names=True)
