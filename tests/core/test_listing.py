import os
import tempfile
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import DataError, DataWarning
from gluon_reid.core.errors import Report
from gluon_reid.core.files import MAX_DEPTH, distinct_files, list_images


def make(root, *names, links=()):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    for name, target in links:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(root / target)


def listed(root):
    report = Report()
    return list_images(root, True, report), sum(report.counts.values())


def test_litter_is_skipped(tmp_path):
    make(tmp_path, "b.JPG", "a/c.png", "._b.jpg", "__MACOSX/d.jpg", "Thumbs.db", "notes.txt")
    assert list_images(tmp_path) == ["b.JPG"]
    assert listed(tmp_path) == (["a/c.png", "b.JPG"], 0)


@pytest.mark.posix
@pytest.mark.parametrize("link", [("a", "z"), ("a.jpg", "z/1.jpg")])
def test_a_link_that_adds_nothing_is_left_out_and_reported(tmp_path, link):
    make(tmp_path, "other/2.jpg")
    make(tmp_path / "set", "z/1.jpg", links=[link])
    assert listed(tmp_path / "set") == (["z/1.jpg"], 1)
    with pytest.warns(DataWarning, match=f"links skipped .*: 1 .first: .*set/{link[0]}"):
        list_images(tmp_path / "set", recursive=True)


@pytest.mark.posix
@pytest.mark.parametrize("target", [".", ".."])
def test_a_link_to_a_folder_above_is_not_followed(tmp_path, target):
    make(tmp_path, "other/2.jpg")
    make(tmp_path / "set", "z/1.jpg", links=[("z/up", target)])
    assert listed(tmp_path / "set") == (["z/1.jpg"], 1)


@pytest.mark.posix
@pytest.mark.parametrize("target", ["a", "unmounted"])
def test_a_broken_link_may_be_a_missing_folder(tmp_path, target):
    make(tmp_path, "z/1.jpg", links=[("a", target)])
    with pytest.raises(DataError, match="a: the link leads nowhere"):
        listed(tmp_path)


@pytest.mark.posix
def test_links_to_data_elsewhere_are_followed(tmp_path):
    links = [("set/a", "disk/a"), ("set/b.jpg", "disk/blob"), ("root", "set")]
    make(tmp_path, "disk/a/1.jpg", "disk/blob", links=links)
    assert listed(tmp_path / "root") == (["a/1.jpg", "b.jpg"], 0)


@pytest.mark.posix
def test_folders_that_all_link_to_each_other(tmp_path):
    images = [f"{n}/1.jpg" for n in "abcdefghijkl"]
    make(tmp_path, *images, links=[(f"{a}/{b}", b) for a, b in permutations("abcdefghijkl", 2)])
    assert listed(tmp_path) == (images, 12 * 11)
    names = list_images(tmp_path, True, every_name=True)
    assert len(names) == 12 * 12
    assert distinct_files(tmp_path, names, Report()) == images


@pytest.mark.posix
@given(st.lists(st.tuples(*[st.sampled_from(["set/a", "set/a/b", "set/c", "x", "x/y"])] * 2)))
def test_any_links_give_each_file_once_and_own_names_first(pairs):
    own = ["a/1.jpg", "a/b/1.jpg", "c/1.jpg"]
    with tempfile.TemporaryDirectory() as folder:
        links = [(f"{place}/0{n}", target) for n, (place, target) in enumerate(pairs)]
        make(Path(folder), *(f"set/{n}" for n in own), "x/1.jpg", "x/y/1.jpg", links=links)
        names, _ = listed(Path(folder, "set"))
        assert len({os.path.realpath(f"{folder}/set/{name}") for name in names}) == len(names)
    assert set(own) <= set(names)


def test_depth_is_limited(tmp_path):
    make(tmp_path, "d/" * MAX_DEPTH + "1.jpg")
    assert len(list_images(tmp_path, recursive=True)) == 1
    make(tmp_path, "d/" * (MAX_DEPTH + 1) + "1.jpg")
    with pytest.raises(DataError, match=f"d: holds folders nested over the limit of {MAX_DEPTH}"):
        list_images(tmp_path, recursive=True)
