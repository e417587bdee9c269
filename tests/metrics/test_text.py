import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.core.columns import Strings
from gluon_reid.formats.text.dataset import TextDataset
from gluon_reid.images import ImageFiles
from tests.formats.reid.sets import write_image


def test_repeats_blanks_and_padding_are_dropped_wherever_the_blank_is():
    scores = np.eye(3)[np.array([[1, 1, 0, 1, 2], [0, 2, 2, 1, 1], [0, 0, 0, 0, 0]])]
    assert gr.ctc_decode(scores, "ab") == ["aab", "ba", ""]
    assert gr.ctc_decode(scores, "ab", [0, 3.75, 5]) == ["", "b", ""]
    assert gr.ctc_decode(np.roll(scores, -1, axis=2), "ab", blank="last") == ["aab", "ba", ""]


@given(st.text("aé 0", max_size=8))
def test_a_target_is_read_back(text):
    words = TextDataset(ImageFiles(Strings([])), Strings([]), " 0aé")
    steps = np.array([0, *(each for index in words.encode(text) for each in (index, index, 0))])
    assert gr.ctc_decode(np.eye(words.num_classes)[steps][None], words.alphabet) == [text]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 3, 5)), "ab"), r"\(images, steps, 3\).* found \(2, 3, 5\)"),
        ((np.zeros((2, 5, 3)), "ab", [20, 16]), "up to 5 steps.* stride"),
        ((np.zeros((5, 2, 3)), "ab", [2, 2]), "expected 5 counts"),
        ((np.full((1, 2, 3), np.nan), "ab"), "image 0 hold NaN"),
    ],
)
def test_scores_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(gr.DataError, match=message):
        gr.ctc_decode(*arguments)


def test_rates_are_over_the_whole_set():
    truths, found = ["kitten", "a black cat", "café", ""], ["sitting", "a  cat", "cafe\u0301", "x"]
    scores = gr.evaluate_texts(truths, found)
    assert (scores.cer, scores.wer, scores.accuracy) == ((3 + 5 + 1) / 21, 3 / 5, 1 / 4)


def test_a_view_is_scored_by_its_own_texts(tmp_path):
    for name in "ab", "cd":
        write_image(tmp_path / f"{name}.png")
    assert gr.evaluate_texts(gr.TextImages(tmp_path).sample([1]), ["cx"]).cer == 0.5


@pytest.mark.parametrize(
    ("truths", "found", "message"),
    [
        (["a", "b"], ["a"], "expected 2 texts, found 1"),
        ("cat", "cut", "found one str"),
        (["a"], [[1]], r"predictions\[0\]: expected a str"),
        ([" "], ["a"], "has no words"),
    ],
)
def test_texts_that_do_not_fit_are_refused(truths, found, message):
    with pytest.raises(gr.DataError, match=message):
        gr.evaluate_texts(truths, found)
