import numpy as np
import pytest

import gluon_reid as gr


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    sizes = {"train_identities": 2, "test_identities": 1, "images_per_identity": 2}
    root = gr.make_synthetic_market(tmp_path_factory.mktemp("set"), **sizes)
    return sorted((root / "bounding_box_train").glob("*.jpg"))[:3]


def test_pairs_keep_their_order_and_their_ids(paths):
    pairs = list(zip(paths[::-1], [16777217, 4, np.int32(4)], strict=True))
    train = gr.open_reid(pairs)
    assert train.pids.tolist() == [16777217, 4, 4] and train.labels.tolist() == [1, 0, 0]
    assert not train.has_cameras
    np.testing.assert_array_equal(train[0].image, gr.read_image(paths[2]))
    query = gr.open_reid([(str(path), 7, 2) for path in paths], "query")
    assert (query[1].label, query[1].camera) == (7, 2)


@pytest.mark.parametrize("second", [(0, 1.5), (0, "anna"), (0, 1, 2), (0,), "a.jpg", ("gone", 1)])
def test_a_bad_item_is_named(paths, second):
    second = (paths[0], *second[1:]) if second[0] == 0 else second
    with pytest.raises(gr.DataError, match="item 1: "):
        gr.open_reid([(paths[0], 1), second])


def test_an_empty_list_and_idle_options_are_refused(paths):
    with pytest.raises(gr.DataError, match="empty"):
        gr.open_reid([])
    with pytest.raises(gr.DataError, match="test_fraction: has no effect"):
        gr.open_reid([(paths[0], 1)], test_fraction=0.5)
