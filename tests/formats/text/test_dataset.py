import pickle

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.backend import to_batch_array, to_numpy
from gluon_reid.core.errors import DataError, Report
from tests.datasets.epochs import epoch, unpadded_images
from tests.formats.reid.sets import write_image
from tests.helpers import both_loaders

TEXTS = ["007", "NA", "aabb", "café au lait", "v1.2"]


@pytest.fixture
def words(tmp_path):
    for number, text in enumerate(TEXTS):
        name = text.replace("é", "e\u0301") + (".jpg.JPG" if number % 2 else ".png")
        write_image(tmp_path / "img" / name, shade=number, size=(3 * len(text), 8))
    (tmp_path / "img" / "._NA.png").write_bytes(b"\0")
    return gr.TextImages(tmp_path)


def test_file_names_are_kept_as_typed_and_zero_is_the_blank(words):
    assert words.texts == TEXTS
    assert words.alphabet == " .0127ANabcfiltuvé"
    assert words.num_classes == 19
    image, target = words[0]
    assert (image.shape, target.dtype, target.tolist()) == ((8, 9, 3), np.int64, [3, 3, 6])
    copy = pickle.loads(pickle.dumps(words))
    assert [copy.decode(sample.target) for sample in copy] == TEXTS
    assert words.sample([2, 0]).texts == ["aabb", "007"]


def test_decoding_drops_padding_and_merges_repeats_only_on_request(words):
    steps = [0, 9, 9, 0, 9, 10, 10, -1]
    assert words.decode(steps) == "aaabb"
    assert words.decode(to_batch_array(np.float32(steps)), merge_repeats=True) == "aab"
    assert words.decode([], merge_repeats=True) == ""
    for wrong in ([19], [1.5], [[1]]):
        with pytest.raises(DataError, match="expected"):
            words.decode(wrong)


def test_a_test_set_takes_the_training_alphabet(words, tmp_path):
    table = tmp_path / "test.csv"
    table.write_text("img/007.png,la\n")
    assert gr.TextImages(tmp_path, table, alphabet=words.alphabet)[0].target.tolist() == [14, 9]
    table.write_text("img/007.png,la\nimg/aabb.png,aßa\n", "utf-8")
    with pytest.raises(DataError, match=r"test\.csv, line 2: the character 'ß' \(U\+00DF\)"):
        gr.TextImages(tmp_path, table, alphabet=words.alphabet)
    report = Report(collect=True)
    assert gr.TextImages(tmp_path, table, alphabet="al", report=report).texts == ["la"]
    assert len(report.problems) == 1
    with pytest.raises(DataError, match="'z'"):
        words.encode("az")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphabet": "aba"}, "each once, found 'a'"),
        ({"alphabet": ["<blank>", "a"]}, "single characters"),
        ({"text_column": 1}, "needs a table"),
        ({"table": "absent.csv"}, "absent.csv: cannot read"),
    ],
)
def test_bad_arguments_are_named(words, tmp_path, arguments, message):
    with pytest.raises(DataError, match=message):
        gr.TextImages(tmp_path, **arguments)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(DataError, match="no labelled images"):
        gr.TextImages(tmp_path)


def assert_epoch_is_whole(loader_type, dataset, batch_size):
    texts, images = [], []
    for batch in epoch(loader_type, dataset, batch_size):
        decoded = [dataset.decode(row) for row in to_numpy(batch.targets)]
        assert to_numpy(batch.lengths).tolist() == [len(text) for text in decoded]
        assert batch.images.dtype == np.uint8
        texts += decoded
        images += unpadded_images(batch)
    assert dataset.texts == texts
    assert all(np.array_equal(image, dataset[i].image) for i, image in enumerate(images))


@both_loaders
def test_ragged_samples_pass_through_workers(words, loader_type):
    assert_epoch_is_whole(loader_type, words, batch_size=2)


@pytest.mark.realdata
@both_loaders
@pytest.mark.parametrize("batch_size", [1, 8])
def test_the_captcha_sample(samples, loader_type, batch_size):
    captchas = gr.TextImages(samples / "captcha")
    assert (len(captchas), len(captchas.alphabet)) == (1_040, 19)
    assert {len(text) for text in captchas.texts} == {5}
    assert_epoch_is_whole(loader_type, captchas.take(20 * batch_size + 3), batch_size)
