import numpy as np
import pytest
from PIL import Image

from gluon_reid.core.errors import DataError
from gluon_reid.images.drawing import Tile, contact_sheet

BLACK = np.zeros((640, 640, 3), np.uint8)


def draw(tmp_path, *tiles, columns=2):
    return np.asarray(Image.open(contact_sheet(tiles, tmp_path / "new" / "sheet.png", columns)))


def extent(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def test_a_box_is_scaled_with_its_image(tmp_path):
    plain = draw(tmp_path, Tile(BLACK))
    boxed = draw(tmp_path, Tile(BLACK, boxes=np.array([[100, 200, 300, 600]])))
    image = extent((plain == 0).all(axis=2))
    assert (image[2:] - image[:2]).tolist() == [320, 320]
    box = extent((plain != boxed).any(axis=2)) - np.tile(image[:2], 2)
    assert box.tolist() == [50, 100, 150, 300]


def test_frames_gaps_and_long_captions_keep_to_their_cells(tmp_path):
    sheet = draw(tmp_path, Tile(BLACK, "é\udcff" + "w" * 500, frame=(0, 255, 0)), Tile(None))
    assert (sheet == (0, 255, 0)).all(axis=2).any()
    assert (sheet[:, sheet.shape[1] // 2 :] == 255).all()


def test_captions_of_narrow_images_can_be_told_apart(tmp_path):
    sheets = [draw(tmp_path, Tile(BLACK[:128, :40], f"id MOT17-02/{n}")) for n in (1, 2)]
    assert not np.array_equal(*sheets)


def test_refusals(tmp_path):
    with pytest.raises(DataError, match="at least one image"):
        draw(tmp_path, Tile(None))
    with pytest.raises(DataError, match=r"end it in \.png"):
        contact_sheet([Tile(BLACK)], tmp_path / "labels.csv", 1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_a_picture_replaces_one_of_ours_and_never_a_photo(tmp_path, name):
    tiles, path = [Tile(np.zeros((8, 8, 3), np.uint8))], tmp_path / name
    first = contact_sheet(tiles, path, 1).read_bytes()
    assert contact_sheet(tiles * 2, path, 1).read_bytes() != first
    Image.new("RGB", (8, 8)).save(path)
    photo = path.read_bytes()
    with pytest.raises(DataError, match="not a picture drawn by"):
        contact_sheet(tiles, path, 1)
    assert path.read_bytes() == photo
