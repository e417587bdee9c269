import pytest

import gluon_reid as gr
from gluon_reid.opening.open import open_any
from tests.formats.detection.sets import save_text, write_voc


def test_open_reid_takes_a_folder_or_its_packs(tmp_path):
    root = gr.make_synthetic_market(
        tmp_path / "market", train_identities=2, test_identities=2, images_per_identity=4
    )
    folder = gr.open_reid(root, "query")
    gr.pack(folder, tmp_path / "packs" / "query.arrow")
    packed = gr.open_reid(tmp_path / "packs", "query")
    assert isinstance(packed, gr.PackedDataset)
    assert packed.pids.tolist() == folder.pids.tolist()


def test_open_any_raises_the_first_error_of_any_split(tmp_path):
    save_text(write_voc(tmp_path) / "ImageSets/Main/train.txt", "a\nb\nc")
    assert list(open_any(tmp_path)) == ["train"]
    save_text(tmp_path / "ImageSets/Main/val.txt", "d")
    with pytest.raises(gr.DataError, match=r"val\.txt, line 1"):
        open_any(tmp_path)
