"""Packs hold one splitting, no frozen augmentation and no private path."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.cli.main import main
from tests.packing.sets import encode, pixels, reid_set


def people(root):
    for person in range(8):
        (root / f"p{person}").mkdir(parents=True)
        for shot in range(3):
            (root / f"p{person}/{shot}.png").write_bytes(encode(pixels([person, shot])))
    return root


def pack_command(root, folder, *flags):
    return main(["pack", str(root), str(folder), "--kind=reid", "--workers=0", *flags])


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "flags",
    [
        ["--test-fraction=0"],
        ["--test-fraction=1"],
        ["--split=train", "--test-fraction=0.5"],
        ["--split=query", "--split-seed=1"],
    ],
)
def test_packing_never_leaves_two_splittings_in_a_folder(tmp_path, capsys, flags):
    root, packs = people(tmp_path / "photos"), tmp_path / "packs"
    assert pack_command(root, packs) == 0
    before = contents(packs)
    assert pack_command(root, packs, *flags) == 1
    assert "another splitting" in capsys.readouterr().err
    assert contents(packs) == before


def test_one_splitting_may_be_packed_in_parts_or_replaced_whole(tmp_path):
    root, packs = people(tmp_path / "photos"), tmp_path / "packs"
    assert pack_command(root, packs, "--split=train") == 0
    assert pack_command(root, packs, "--split=query", "--decoded") == 0
    gr.pack(gr.open_reid(root, "gallery"), packs / "gallery.arrow")
    gr.pack(gr.open_reid(root, "train"), packs / "train.arrow", height=4)
    assert sorted(gr.open_any(packs)) == ["gallery", "query", "train"]
    assert pack_command(root, packs, "--test-fraction=0.5") == 0
    assert gr.open_reid(packs).num_classes == 4


def test_packs_written_one_by_one_are_compared_by_their_images(tmp_path, monkeypatch):
    monkeypatch.chdir(people(tmp_path / "work/photos").parent)  # so that paths are cut short
    photos = gr.ImageFolder("photos")
    gr.pack(photos.sample([0, 1]), tmp_path / "packs/train.arrow")
    gr.pack(photos.sample([2, 3]), tmp_path / "packs/val.arrow")
    with pytest.raises(gr.DataError, match=r"already holds val\.arrow"):
        gr.pack(photos.sample([1, 2]), tmp_path / "packs/train.arrow")


@pytest.mark.parametrize("together", [True, False])
def test_a_pack_copied_in_from_another_splitting_is_refused_on_opening(tmp_path, together):
    root, packs = people(tmp_path / "photos"), tmp_path / "packs"
    if together:
        assert pack_command(root, packs) == 0
    else:
        gr.pack(gr.open_reid(root, "query"), packs / "query.arrow")
    shutil.copy(gr.pack(gr.open_reid(root, test_fraction=0), tmp_path / "b/train.arrow"), packs)
    for opener in (gr.open_reid, gr.open_any):
        with pytest.raises(gr.DataError, match="two splittings"):
            opener(packs)


class Noisy:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.random.rand(2)


@pytest.mark.parametrize("own", [True, False])
def test_random_samples_are_packed_only_on_request(tmp_path, target, own):
    dataset = Noisy() if own else reid_set(tmp_path / "a", transforms.RandomFlip()).take(4)
    with pytest.raises(gr.DataError, match=r"random.*PackedDataset.*allow_random=True"):
        gr.pack(dataset, target)
    assert len(gr.PackedDataset(gr.pack(dataset, target, allow_random=True))) == 4


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("output", ["packs/a.arrow", "../../shared/a.arrow"])
def test_a_pack_names_no_folder_above_the_dataset(tmp_path, monkeypatch, output, joined):
    people(tmp_path / "secret1/secret2/photos"), people(tmp_path / "more")
    monkeypatch.chdir(tmp_path / "secret1/secret2")
    source = gr.open_reid("photos")
    if joined:
        source = gr.join_reid([source, gr.open_reid(tmp_path / "more")])
    data = gr.pack(source, output).read_bytes()
    assert b"secret" not in data and os.fsencode(tmp_path.name) not in data
    found = gr.PackedDataset(output).paths
    assert [Path(path).parts[-2:] for path in found] == [Path(p).parts[-2:] for p in source.paths]


def test_paths_follow_a_project_that_is_moved(tmp_path):
    gr.pack(gr.open_reid(people(tmp_path / "old/photos")), tmp_path / "old/packs/train.arrow")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert gr.open_reid(moved / "packs").paths == gr.open_reid(moved / "photos").paths


@pytest.mark.parametrize("options", [{}, {"images": "decoded"}, {"height": 4}])
def test_a_pack_keeps_the_digests_of_its_source_s_images(tmp_path, target, options):
    source, rows = reid_set(tmp_path / "a"), np.array([5, 2])
    first = gr.PackedDataset(gr.pack(source, target, **options))
    second = gr.PackedDataset(gr.pack(first.sample(rows), target.with_stem("again")))
    expected = source.images.digests(rows).tolist()
    assert first.images.digests(rows).tolist() == expected
    assert second.images.digests(np.arange(2)).tolist() == expected
