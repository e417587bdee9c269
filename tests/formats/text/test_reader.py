import os
import random

import pytest

import gluon_reid as gr
from gluon_reid.formats.common.paths import UNLISTED
from tests.formats.reid.sets import write_image

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def write(root, files):
    for name, content in files.items():
        if content is None:
            write_image(root / name)
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.fixture
def read(tmp_path):
    write(tmp_path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))

    def read(content, **options):
        return list(gr.TextImages(write(tmp_path, {"t.txt": content}), "t.txt", **options).texts)

    return read


def rows(*texts, separator="\t"):
    return "".join(f"{n}.jpg{separator}{text}\n" for n, text in zip("abc", texts, strict=False))


def test_a_code_page_has_to_be_named(read):
    table = rows("京A1", "沪B2").encode("gbk")
    assert read(table, encoding="gbk") == ["京A1", "沪B2"]
    with pytest.raises(gr.DataError, match=r"line 1.*encoding="):
        read(table)


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        (rows('"Stop"', 'he said "no"', "go"), ['"Stop"', 'he said "no"', "go"]),
        (rows('"Oh, no"', '5" disk'), ['"Oh, no"', '5" disk']),
        (rows('"""Stop"""', '"a, b"', "go"), ['"Stop"', "a, b", "go"]),
        (rows('"Stop"', '"go"'), ["Stop", "go"]),
        ('"a.jpg"\t"Stop"\n"b.jpg"\t7\n', ["Stop", "7"]),
        (rows('"Stop"', "go", separator=","), ["Stop", "go"]),
        ("0,a.jpg,x\n2,b.jpg,y\n1,c.jpg,z", ["x", "y", "z"]),
        ("Unnamed: 0,file,line\n5,a.jpg,x\n9,b.jpg,y", ["x", "y"]),
        ("1,a.jpg\n2,b.jpg", ["1", "2"]),
        ("x,a\nTotal,b\n#1,c", ["x", "Total", "#1"]),
        (rows("7.0", "[sic]", "{a}"), ["7.0", "[sic]", "{a}"]),
        (rows('"Stop"', "go"), ['"Stop"', "go"]),
        (rows('"Stop"', 'a "b"', separator=","), ["Stop", 'a "b"']),
        (rows("x\xa0z", "y "), ["x z", "y"]),
    ],
)
def test_the_other_rows_settle_what_a_cell_means(read, table, texts):
    assert read(table) == texts


def test_a_repeated_row_counts_once(read):
    with pytest.warns(gr.DataWarning, match="repeated rows skipped: 1"):
        assert read(rows("x", "y") + rows("x")) == ["x", "y"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (rows("x") + rows("y"), "line 2: line 1 gives this image another text"),
        (rows("x", "y") + "#N/A\tz", "line 3: .*'#N/A', which names none"),
        ("#N/A\tz\n" + rows("x", "y"), "line 1: .*'#N/A', which names none"),
        ("file,text,writer\na.jpg,,Ana", "line 2: the text is empty"),
        (rows("x") + "t.txt\tz", "line 2: 't.txt' is no image"),
        (rows('[{"transcription": "go"}]', "[]"), "line 1: .*found JSON"),
        (rows("x", "#NAME?"), "line 2: .*spreadsheet.*text_column=1"),
        (rows("x", "1.23E+11"), "line 2: .*spreadsheet"),
        (rows("1,2,30,40,0"), "boxes or indices"),
        ("file,label,xmin\na.jpg,cat,3", "boxes or indices"),
    ],
)
def test_rows_that_cannot_be_right_are_refused(read, table, message):
    with pytest.raises(gr.DataError, match=message):
        read(table)


def test_a_column_that_is_named_is_read_as_typed(read):
    assert read(rows('{"a": 1}', "#N/A "), text_column=1) == ['{"a": 1}', "#N/A "]


def test_images_that_no_row_names_are_counted(tmp_path):
    write(tmp_path, {"a.jpg": None, "b.jpg": None, "c.JFIF": None, "t.txt": rows("x")})
    assert gr.TextImages(tmp_path, "t.txt").report.counts[UNLISTED] == 2
    write(tmp_path, {"u.txt": "b.jpg\ty"})
    assert gr.inspect_path(tmp_path, kind="text").notes[UNLISTED] == 1


def test_a_decomposed_path_prefers_the_file_at_the_root(tmp_path):
    write(tmp_path, {"é.jpg": None, "old/é.jpg": None, "t.txt": "e\u0301.jpg,x"})
    assert os.path.samefile(gr.TextImages(tmp_path, "t.txt").paths[0], tmp_path / "é.jpg")


@pytest.mark.parametrize("alphabet", ["ee\u0301", ["e", "e\u0301"], "eé"])
def test_an_alphabet_may_be_decomposed(tmp_path, alphabet):
    words = gr.TextImages(write(tmp_path, {"ée.png": None}), alphabet=alphabet)
    assert (words.alphabet, words[0].target.tolist()) == ("eé", [2, 1])


def test_synth90k_has_its_words_in_the_names(tmp_path):
    write(tmp_path, {"1/2/3_Door_0.jpg": None, "t.txt": "./1/2/3_Door_0.jpg 0\n"})
    assert gr.TextImages(tmp_path, "t.txt").texts == ["Door"]


def test_numbers_beside_a_lexicon_of_words_are_refused(read, tmp_path):
    assert read(rows(1, 0)) == ["1", "0"]
    write(tmp_path, {"lexicon.txt": "1\n0\n"})
    assert read(rows(1, 0)) == ["1", "0"]
    write(tmp_path, {"lexicon.txt": "door\nwall\n"})
    with pytest.raises(gr.DataError, match=r"line of lexicon\.txt"):
        read(rows(1, 0))


@pytest.mark.parametrize(
    ("image", "file"),
    [
        ("1.png", "1.gt.txt"),
        ("book/1.bin.png", "book/1.GT.TXT"),
        ("1.png", "1.png.txt"),
        ("é.png", "e\u0301.txt"),
    ],
)
def test_a_text_file_beside_each_image(tmp_path, image, file):
    write(tmp_path, {image: None, file: "open 门 \r\n \r\n".encode("gbk")})
    assert gr.TextImages(tmp_path, encoding="gbk").texts == ["open 门"]


def test_no_image_or_text_file_is_left_without_its_partner_in_silence(tmp_path):
    write(tmp_path, {"1.png": None, "1.gt.txt": "x", "2.gt.txt": "y"})
    with pytest.raises(gr.DataError, match=r"2\.gt\.txt: .*skip_unmatched=True"):
        gr.TextImages(tmp_path)
    with pytest.raises(gr.DataError, match=r"3\.png: expected its text"):
        gr.TextImages(write(tmp_path, {"3.png": None}))
    assert gr.TextImages(tmp_path, skip_unmatched=True).texts == ["x"]


def test_names_are_not_the_texts_where_other_files_may_have_them(tmp_path):
    write(tmp_path, {"ab.png": None, "cd.png": None, "ef.png": None, "ab.txt": "open"})
    with pytest.raises(gr.DataError, match=r"cd\.png: expected its text"):
        gr.TextImages(tmp_path)
    (tmp_path / "ab.txt").unlink()
    with pytest.raises(gr.DataError, match=r"table='t\.csv'"):
        gr.TextImages(write(tmp_path, {"t.csv": "ab.png,open"}))
    assert gr.TextImages(tmp_path, exact_names=True).texts == ["ab", "cd", "ef"]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("metadata.jsonl", '{"file_name": "1.png", "text": "%s"}'),
        ("metadata.csv", "file_name,text\n1.png,%s"),
    ],
)
def test_hugging_faces_metadata(tmp_path, name, form):
    for split, text in {"train": "open", "test": "shut"}.items():
        write(tmp_path, {f"{split}/1.png": None, f"{split}/{name}": form % text})
    splits = gr.open_any(tmp_path)
    assert {name: split.texts[0] for name, split in splits.items()} == {
        "train": "open",
        "test": "shut",
    }
    assert splits["train"].alphabet == splits["test"].alphabet
    assert gr.TextImages(tmp_path).texts == ["shut", "open"]
    with pytest.raises(gr.DataError, match=r"2\.png: has no row.*skip_unmatched"):
        gr.open_any(write(tmp_path, {"train/2.png": None}))


@pytest.mark.parametrize(
    ("form", "symbols", "length", "are_texts"),
    [
        ("Captchas/images/%s.png", "2357bgmw", 5, True),
        ("captcha/%s.png", "2357abcd", 5, False),
        ("captcha/%s.png", "2357bgmw", 11, False),
        ("captcha/P%s.png", "2357bgmw", 5, False),
    ],
)
def test_names_are_texts_only_as_captchas_answers(tmp_path, form, symbols, length, are_texts):
    rng = random.Random(0)
    write(tmp_path, {form % "".join(rng.choices(symbols, k=length)): None for _ in range(24)})
    assert hasattr(gr.open_any(tmp_path)["all"], "texts") == are_texts


def test_short_ids_of_photos_are_not_taken_for_texts(tmp_path):
    rng = random.Random(0)
    ids = ["".join(rng.choices("2357bgmw", k=5)) for _ in range(24)]
    write(tmp_path, {f"captcha/{'ab'[n % 2]}/{each}.png": None for n, each in enumerate(ids)})
    with pytest.raises(gr.DataError, match="kind='classes'"):
        gr.open_any(tmp_path / "captcha")
    write(tmp_path, {f"saved/photos/{each}.png": None for each in ids})
    with pytest.raises(gr.DataError, match=r"kind='text'.* or kind='images'"):
        gr.open_any(tmp_path / "saved/photos")


def test_a_table_of_classes_and_captions_may_be_either(tmp_path):
    write(tmp_path, {"a.png": None, "t.csv": "file,class,caption\na.png,cat,a cat"})
    with pytest.raises(gr.DataError, match=r"kind='text'.* or kind='classes'"):
        gr.open_any(tmp_path)


def test_boxes_beside_named_images_are_not_their_texts(tmp_path):
    write(tmp_path, {"AB12.png": None, "AB12.txt": "0 .5 .5 .2 .2\n1 .7 .5 .2 .2\n"})
    assert gr.TextImages(tmp_path).texts == ["AB12"]


@pytest.mark.parametrize(
    "names", ["img1 img2 img3", "0001 0002 0003", "door_0 wall_17 roof_5", "P10 P73 P99"]
)
def test_numbered_names_are_refused(tmp_path, names):
    with pytest.raises(gr.DataError, match=r"look numbered.*exact_names=True"):
        gr.TextImages(write(tmp_path, {f"{name}.png": None for name in names.split()}))
    assert gr.TextImages(tmp_path, exact_names=True).texts == sorted(names.split())


def test_plates_and_codes_are_not_numbered_names(tmp_path):
    for folder, names in {"codes": "4821 0093 7710", "plates": "AB1 CD2 EF3"}.items():
        write(tmp_path, {f"{folder}/{name}.png": None for name in names.split()})
        assert gr.TextImages(tmp_path / folder).texts == sorted(names.split())


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_formula_that_only_keeps_zeros_is_its_digits(read, separator):
    assert read(rows('="007"', "12", "=1+2", separator=separator)) == ["007", "12", "=1+2"]
