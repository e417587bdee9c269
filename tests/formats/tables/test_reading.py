import csv
import io
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.core.columns import path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.text import name_key
from gluon_reid.formats.tables.reading import find_tables
from gluon_reid.formats.tables.splitting import MAX_COLUMNS
from tests.formats.reid.sets import write_image

NAMES = ["img/a1.png", "img/b 2.png", "img/é3.png"]
TEXTS = ["café au  lait", "007", "NA"]
CLEAN = "file,text\nimg/a1.png,café au  lait\nimg/b 2.png,007\nimg/é3.png,NA\n"
BARE = CLEAN.partition("\n")[2]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    for name in [*NAMES, "ana/1.png", "bo/1.png", "bo/2.png"]:
        write_image(root / name)
    return root


def read(root, content, name="t.csv", **options):
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    words = gr.TextImages(root, name, **options)
    return [
        (Path(os.path.normcase(os.path.relpath(path, root))).as_posix(), text)
        for path, text in zip(words.paths, words.texts, strict=True)
    ]


FORMS = {
    "clean": CLEAN,
    "no header": BARE,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace(",", ";").replace("/", "\\").replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "pipes": CLEAN.replace(",", "|"),
    "blanks": BARE.replace(",", " "),
    "blanks and a header": CLEAN.replace(",", " "),
    "space after the comma": CLEAN.replace(", ", ",").replace(",", ", ").replace("NA", '"NA"'),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles": "Words, 2024\n\nsecond title,\n" + CLEAN,
    "title and no header": "Words of 2024,\n" + BARE,
    "blank rows and comments": CLEAN.replace("\n", "\n,\n\n# checked\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("007\n", "007\nfile,text\n"),
    "text first": "".join(f"{text},{name}\n" for name, text in zip(NAMES, TEXTS, strict=True)),
    "row numbers": ",a,b\n" + "".join(f"{i},{row}\n" for i, row in enumerate(BARE.splitlines())),
    "more columns": "".join(f"{line},x\n" for line in CLEAN.splitlines()),
    "made from a listing": CLEAN + "img\\Thumbs.db,x\nimg/._a1.png,x\n__MACOSX/a1.png,x\n",
    "bare names": CLEAN.replace("img/", ""),
    "no suffixes": BARE.replace("img/", "").replace(".png", ""),
    "other case": CLEAN.replace(".png", ".PNG"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_table(root, form):
    assert read(root, FORMS[form]) == list(zip(NAMES, TEXTS, strict=True))


@given(
    texts=st.lists(
        st.text("aé0 ,;|\t\"'\\#.", min_size=1).filter(str.strip), min_size=3, max_size=3
    ),
    separator=st.sampled_from(",;\t|"),
    header=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_saves_is_kept_as_typed(root, texts, separator, header, quoting):
    # A space after every separator is the one form that reads as a style instead.
    texts[0] = "x" + texts[0].replace(separator, "").replace('"', "")
    rows = list(zip(NAMES, map(name_key, texts), strict=True))
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=quoting)
    writer.writerows([("file", "text")] * header + rows)
    assert read(root, file.getvalue(), text_column=1) == rows


def test_quotes_in_a_table_of_tabs_may_be_part_of_the_text(root):
    found = read(root, 'img/a1.png\t"Well\nbo/1.png\tsaid"\nbo/2.png\t5" disk\n')
    assert [text for _, text in found] == ['"Well', 'said"', '5" disk']


def test_text_column_is_a_heading_or_an_index(root):
    table = "Writer,file,Line\nAna,bo/1.png,hello\n"
    with pytest.raises(DataError, match=r"0 \('Writer'\), 2 \('Line'\).*--columns text=0"):
        read(root, table)
    assert read(root, table, text_column="line") == [("bo/1.png", "hello")]
    assert read(root, table, columns={"text": 2}) == [("bo/1.png", "hello")]
    for wrong in ({"text": "text"}, {"text": 1}, {"text": 3}, {"camera": 0}, ["text"]):
        with pytest.raises(DataError, match="columns="):
            read(root, table, columns=wrong)


def test_two_columns_of_images_need_a_heading_or_columns(root):
    row = "bo/1.png,bo/2.png,x\n"
    assert read(root, "mask,image,text\n" + row) == [("bo/2.png", "x")]
    with pytest.raises(DataError, match=r"which column holds the path.*--columns path=0"):
        read(root, "left,right,text\n" + row)
    assert read(root, "left,right,text\n" + row, columns={"path": "Right"}) == [("bo/2.png", "x")]


def test_json_lines_are_a_table(root):
    lines = [
        '{"file_name": "bo/1.png", "text": "a, \\"b\\""}',
        "",
        '{"text": 7, "file_name": "bo/2.png"}',
    ]
    assert read(root, "\n".join(lines), "t.jsonl") == [("bo/1.png", 'a, "b"'), ("bo/2.png", "7")]
    with pytest.raises(DataError, match="line 4: expected a JSON object"):
        read(root, "\n".join([*lines, "[1]"]), "t.jsonl")


def test_rows_without_an_image_may_be_skipped(root):
    assert len(read(root, CLEAN + "gone.png,x", skip_unmatched=True)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("img/gone.png,x\n" + BARE, "line 1: .*'img/gone.png', which names none"),
        ("img/a1.pnx,x\n" + BARE, "line 1: .*names none"),
        ("a9,x\na1,y\n", "line 1: .*names none"),
        ("file,text\ngone,x\na1,y\n", "line 2: .*names none"),
        (CLEAN + "ana/2.png,x", "line 5: .*names none"),
        (CLEAN + "1.png,x", "line 5: '1.png' could be .*ana.1.png or .*bo.1.png"),
        (CLEAN + "bo/1.png,well, well", "line 5: expected 2 cells, found 3; put double quotes"),
        ("bo/1.png,well, well\n" + BARE, "line 1: expected 2 cells"),
        (CLEAN + "bo/1.png", "line 5: the text is empty"),
        (CLEAN + 'bo/1.png,"open\nbo/2.png,x', "line 5: .*close the quotes"),
        (CLEAN + 'bo/1.png,"open\nbo/2.png,x"', "line 5: a quoted value runs on"),
        ("file,text\n", "expected a column that names images"),
        (b"PK\3\4\0\0", "binary data"),
        ("bo/1.png" + ",x" * MAX_COLUMNS, "over the limit"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_fault_is_named_with_its_line(root, content, message):
    with pytest.raises(DataError, match=rf"t\.csv.*{message}"):
        read(root, content)


MANIFEST = "path,identity,camera,split\nana/1.png,Ana,1,train\nbo/1.png,7,1,test\nbo/2.png,7,2,test"
SPLINTERS = st.binary(max_size=4) | st.sampled_from(
    [b'"', b",", b"\n", b"\t", b";", b"\\", b"../", b"/", b"-1", b"9" * 5000, b"\xff\xfe", b".png"]
)


@pytest.mark.filterwarnings("ignore::gluon_reid.DataWarning")
@given(
    table=st.sampled_from([CLEAN, BARE, FORMS["blanks"], FORMS["no suffixes"], MANIFEST]),
    edits=st.lists(st.tuples(st.integers(0, 95), st.integers(0, 30), SPLINTERS), max_size=5),
    collect=st.booleans(),
)
def test_a_damaged_table_raises_only_data_error(root, table, edits, collect):
    data = bytearray(table.encode())
    for start, length, splinter in edits:
        data[start : start + length] = splinter
    (root / "t.csv").write_bytes(data)
    paths = []
    with suppress(DataError):
        paths += gr.TextImages(root, "t.csv", report=Report(collect)).paths
    for kind in ("reid", "classes"):
        with suppress(DataError):
            for split in gr.open_any(root / "t.csv", Report(collect), kind).values():
                paths += split.paths
    assert all(map(os.path.isfile, paths))


def test_only_tables_that_list_images_are_found(tmp_path):
    files = {"labels.tsv": "a.png\tx", "notes.txt": "hello there", "list.txt": "a.png\nb.png"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert find_tables(tmp_path) == [tmp_path / "labels.tsv"]


@given(st.lists(st.lists(st.sampled_from(["a", "ab", "a-", ".."]), min_size=1, max_size=4)))
def test_a_path_column_gives_back_its_paths(parts):
    paths = ["/" + "/".join(each) for each in parts]
    assert path_column(paths) == paths
