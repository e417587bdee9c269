import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import gluon_reid as gr
from gluon_reid.formats.reid.dataset import check_protocol
from tests.conftest import real_folder
from tests.formats.reid.sets import write_image, write_set
from tests.formats.reid.tracklet_sets import MARS_TEST, MARS_TRAIN, mars_names, write_mars


def tracklets_of(dataset):
    _, firsts, lengths = np.unique(dataset.tracklets, return_index=True, return_counts=True)
    return list(zip(dataset.pids[firsts], dataset.cameras[firsts], lengths, strict=True))


@pytest.mark.parametrize("lists", [True, False])
def test_the_info_files_give_the_authors_splits(tmp_path, lists):
    write_mars(tmp_path / "MARS", lists=lists)
    splits = gr.open_any(tmp_path)
    assert tracklets_of(splits["train"]) == MARS_TRAIN
    assert tracklets_of(splits["query"]) == [(2, 1, 2), (2, 4, 4), (4, 2, 2)]
    assert tracklets_of(splits["gallery"]) == MARS_TEST[1:]
    assert splits["train"].layout == "MARS"
    assert splits["train"][4].image[0, 0, 0] == 40
    counts = splits["gallery"].report.counts
    assert (counts["junk tracklets left out"], counts["junk images left out"]) == (1, 2)
    assert (counts["distractor tracklets"], counts["distractors"]) == (1, 3)


def test_names_alone_give_whole_tracklets_and_say_that_queries_are_drawn(tmp_path):
    root = write_mars(tmp_path, info=False)
    assert tracklets_of(gr.open_reid(root)) == MARS_TRAIN
    with pytest.warns(gr.DataWarning, match="queries drawn"):
        splits = gr.open_any(root)
    assert sorted(tracklets_of(splits["query"]) + tracklets_of(splits["gallery"])) == MARS_TEST[1:]
    assert set(splits["query"].pids) == {2, 4}
    assert tracklets_of(gr.open_reid(root / "bbox_train", test_fraction=0)) == MARS_TRAIN


def test_frames_are_in_order_of_time_past_999(tmp_path):
    for frame in (999, 1000, 998):
        write_image(tmp_path / f"bbox_train/0001/0001C1T0001F{frame:03d}.jpg")
    assert [path[-7:-4] for path in gr.open_reid(tmp_path).paths] == ["998", "999", "000"]


def test_without_cameras_no_query_finds_itself(tmp_path):
    root = write_mars(tmp_path / "mars")
    with pytest.warns(gr.DataWarning, match="copies of queries left out of the gallery: 8"):
        splits = gr.open_any(root, ignore_cameras=True)
    assert set(splits["query"].paths).isdisjoint(splits["gallery"].paths)
    packs = [gr.pack(gr.open_reid(root, s), tmp_path / f"{s}.arrow") for s in ("query", "gallery")]
    with pytest.raises(gr.DataError, match="would match itself"):
        check_protocol(*(gr.PackedDataset(pack, ignore_cameras=True) for pack in packs))


def edit_names(change):
    def edit(root):
        file = root / "info/test_name.txt"
        file.write_text("\n".join(change(file.read_text().split())))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_names(lambda names: names[:-1]), r"test_name.txt: expected the 21 frames.*found 20"),
        (edit_names(lambda names: names[::-1]), r"info.mat, row 1: .*found '0004C3T0002F005.jpg'"),
        (edit_names(lambda names: [*names[:-1], "x.jpg"]), r"info.mat, row 7: .*found 'x.jpg'"),
        (lambda root: (root / "info/query_IDX.mat").write_text("<html>"), "expected a MATLAB"),
        (lambda root: savemat(root / "info/query_IDX.mat", {"q": [[0, 1]]}), "1 to 7, found 0"),
        (lambda root: savemat(root / "info/tracks_test_info.mat", {"t": [[1, 2]]}), "4 columns"),
    ],
)
def test_info_that_does_not_fit_is_refused(tmp_path, damage, message):
    damage(write_mars(tmp_path))
    with pytest.raises(gr.DataError, match=message):
        gr.open_reid(tmp_path, "query")


def test_views_packs_and_joins_keep_the_tracklets(tmp_path):
    train = gr.open_reid(write_mars(tmp_path / "mars"))
    stills = gr.open_reid(write_set(tmp_path / "market", "market"))
    view = train.sample([19, 0, 3, 4]).transform_first(abs)
    assert view.tracklets.tolist() == [3, 0, 1, 1]
    packed = gr.PackedDataset(gr.pack(train, tmp_path / "train.arrow"))
    assert tracklets_of(packed) == MARS_TRAIN
    assert packed.take(4).tracklets.tolist() == [0, 0, 0, 1]
    lengths = [length for *_, length in tracklets_of(gr.join_reid([train, stills, packed]))]
    assert lengths == [3, 11, 2, 4, *[1] * 6, 3, 11, 2, 4]
    assert stills.tracklets is gr.join_reid([stills]).tracklets is None


@pytest.mark.realdata
def test_the_real_info_files_give_the_published_counts(tmp_path):
    info = shutil.copytree(real_folder("MARS_ROOT") / "info", tmp_path / "info")
    for part in ("train", "test"):
        table = loadmat(info / f"tracks_{part}_info.mat")[f"track_{part}_info"].tolist()
        names = mars_names((pid, camera, last - first + 1) for first, last, pid, camera in table)
        (info / f"{part}_name.txt").write_text("\n".join(names))
    train, query, gallery = gr.open_any(tmp_path).values()
    assert (len(tracklets_of(train)), len(train), train.num_classes) == (8298, 509_914, 625)
    assert (len(tracklets_of(query)), len(tracklets_of(gallery))) == (1980, 12_180 - 870)
    counts = gallery.report.counts
    assert (counts["junk tracklets left out"], counts["distractor tracklets"]) == (870, 3248)
