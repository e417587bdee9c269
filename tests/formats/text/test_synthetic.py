import pytest

import gluon_reid as gr


def test_words_are_named_by_their_text_and_never_mixed_with_other_images(tmp_path):
    words = gr.TextImages(gr.make_synthetic_words(tmp_path, 5))
    assert len(set(words.texts)) == 5 and words[0].image.shape[0] == 32
    assert gr.TextImages(gr.make_synthetic_words(tmp_path, 5)).texts == words.texts
    with pytest.raises(gr.DataError, match="holds other images"):
        gr.make_synthetic_words(tmp_path, 2)
