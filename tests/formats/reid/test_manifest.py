import pytest

import gluon_reid as gr
from gluon_reid.core.errors import DataError, Report
from tests.formats.reid.sets import write_image


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        write_image(tmp_path / "img" / f"{name}.jpg")

    def read(text, report=None, split="train", **options):
        (tmp_path / "people.csv").write_bytes(text.encode())
        report = report or Report()
        with report.holding_warnings():
            found = gr.open_reid(
                tmp_path / "people.csv", split, report=report, test_fraction=0, **options
            )
        names = [found.identity_names[pid] for pid in found.pids]
        return names, found.cameras.tolist() if found.has_cameras else None

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,identity,camera\nimg/a.jpg,007,1\nimg/b.jpg,Ana,12\nimg/c.jpg,NA,2\n",
        "\ufeffMy photos;;\r\n;;\r\nPath;Person ID;Cam\r\nimg\\a.jpg;007;1\r\n;;\r\n"
        "img\\b.jpg;Ana;12\r\n\r\nimg\\c.jpg;NA;2\r\nTotal;;3\r\n",
        "img/c.jpg,NA,2\nimg/a.jpg,007,1\nimg/b.jpg,Ana,12",
        "img/a.jpg,007,train,1\nimg/b.jpg,Ana,Train,12\nimg/c.jpg,NA,train,2",
        "id\tcamera\tperson\tfile\n1\tc001\t007\ta.jpg\n2\tc12\tAna \tb.jpg\n3\t2.0\tNA\tc.jpg\n",
        ",path,label,cam\n0,img/a.jpg,007,1\n1,img/b.jpg,Ana,12\n2,img/c.jpg,NA,2\n",
    ],
)
def test_a_manifest_reads_as_the_clean_one(read, text):
    assert read(text) == (["007", "Ana", "NA"], [1, 12, 2])


def test_cameras_may_be_names_or_absent(read):
    assert read("a.jpg,1,door\nb.jpg,2,Yard\nc.jpg,2,yard")[1] == [1, 2, 2]
    assert read("path,pid,camera\na.jpg,1,\nb.jpg,2,-1")[1] is None
    assert read("a.jpg,1,1\nb.jpg,2,2\nc.jpg,2,", ignore_cameras=True)[1] is None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c.jpg,,1,train", "identity is empty"),
        ("c.jpg,Cy,,train", "found ''.*ignore_cameras"),
        ("c.jpg,Cy,#REF!,train", "expected a camera"),
        ("c.jpg,Cy,1,trian", "found 'trian'"),
        ("a.jpg,Ana,1,gallery", "line 2 gives this image other values"),
        ("d.jpg,Cy,1,train", "'d.jpg', which names none"),
    ],
)
def test_a_bad_row_is_an_error_with_its_line(read, row, message):
    text = f"path,identity,camera,split\na.jpg,Ana,1,train\nb.jpg,Bo,2,train\n{row}"
    with pytest.raises(DataError, match=rf"people\.csv, line 4: .*{message}"):
        read(text)
    report = Report(collect=True)
    assert read(text, report) == (["Ana", "Bo"], [1, 2])
    assert len(report.problems) == 1


@pytest.mark.parametrize("header", ["path,id,name", "path,who,where"])
def test_an_unclear_identity_column_is_an_error(read, header):
    with pytest.raises(DataError, match=r"identity.*columns={'identity': 2}"):
        read(text := f"{header}\na.jpg,1,Ana\nb.jpg,2,Bo")
    assert read(text, columns={"identity": 2}) == (["Ana", "Bo"], None)


def test_a_repeated_row_is_read_once(read):
    assert read("a.jpg,Ana\nb.jpg,Bo\na.jpg,Ana", report := Report())[0] == ["Ana", "Bo"]
    assert report.counts["repeated rows skipped"] == 1


@pytest.mark.parametrize(
    "names", [("007", "7"), ("Ana", "ANA"), ("Ana", "Ana\u200b"), ("O'Neil", "O\u2019Neil")]
)
def test_names_that_are_almost_alike_are_two_only_on_request(read, names):
    text = "a.jpg,{}\nb.jpg,{}".format(*names)
    with pytest.raises(DataError, match=r"almost alike.*exact_names=True"):
        read(text)
    assert read(text, exact_names=True)[0] == list(names)


@pytest.mark.parametrize("heading", ["Kamera", "seen by"])
def test_a_column_that_may_hold_cameras_is_asked_about(read, heading):
    text = f"path,person,{heading}\na.jpg,Ana,cam4"
    with pytest.raises(DataError, match="--columns camera=2"):
        read(text)
    assert read(text, columns={"camera": heading}) == (["Ana"], [4])
    assert read("path,person,date,campus\na.jpg,Ana,2024-05-01,north") == (["Ana"], None)


def test_a_list_of_name_identity_and_camera(read):
    assert read("a.jpg 1 4\nb.jpg 1 5\nc.jpg 2 4") == (["1", "1", "2"], [4, 5, 4])
    assert read("a.jpg Ana Lima\nb.jpg Bo Li") == (["Ana Lima", "Bo Li"], None)
    assert read("a.jpg 1 4\nb.jpg 2 4", columns={"camera": 1, "identity": 2}) == (
        ["4", "4"],
        [1, 2],
    )


def test_a_query_listed_in_the_gallery_stays_only_with_cameras(read):
    text = "a.jpg,Ana,1,query\na.jpg,Ana,1,gallery\nb.jpg,Ana,2,gallery"
    assert read(text, split="gallery") == (["Ana", "Ana"], [1, 2])
    assert read(text, split="gallery", ignore_cameras=True) == (["Ana"], None)


@pytest.mark.parametrize(
    ("text", "names", "cameras"),
    [
        ("path,pid,cam\na.jpg,7.0,1.0\nb.jpg,-1.0,1.0\nc.jpg,7,2.0", ["7", "7"], [1, 2]),
        ("path;pid\na.jpg;7,0\nb.jpg;8,00", ["7", "8"], None),
        ("a.jpg,7,door\nb.jpg,7,Door.\nc.jpg,\u22121,door", ["7", "7"], [1, 1]),
        ("a.jpg,1.0\nb.jpg,1.1", ["1.0", "1.1"], None),
        ("0,a.jpg,Ana\n1,b.jpg,Ana\n2,c.jpg,Bo", ["Ana", "Ana", "Bo"], None),
        ("id,path,label\n4,a.jpg,Ana\n9,b.jpg,Ana", ["Ana", "Ana"], None),
        ("index,path,who\n4,a.jpg,Ana\n9,b.jpg,Bo", ["Ana", "Bo"], None),
        ("17\t0.000000\ta.jpg\n4\t1.000000\tb.jpg", ["0", "1"], None),
        ("5,a.jpg,1\n5,b.jpg,2", ["5", "5"], [1, 2]),
        ("a.jpg,cam1,Ana\nb.jpg,cam2,Ana", ["Ana", "Ana"], [1, 2]),
        ("a.jpg,Zo\xe9\nb.jpg,Zoe\u0301", ["Zo\xe9", "Zo\xe9"], None),
    ],
)
def test_the_identity_is_found_among_what_programs_write(read, text, names, cameras):
    report = Report(collect=True)
    assert read(text, report) == (names, cameras)
    assert not report.problems


@pytest.mark.parametrize(
    ("other", "mark"),
    [
        ("7", "#N/A"),
        ("Ana", "#N/A"),
        ("7", "NA"),
        ("7.0", "nan"),
        ("7", "1.23E+11"),
        ("Ana", "unknown"),
    ],
)
def test_a_missing_value_is_nobody(read, other, mark):
    with pytest.raises(DataError, match=r"line 3: .*lost or missing"):
        read(f"path,pid\na.jpg,{other}\nb.jpg,{mark}")


def test_an_empty_identity_column_is_not_passed_over(read):
    with pytest.raises(DataError, match="line 2: the identity is empty"):
        read("path,person,photographer\na.jpg,,Ana")


def test_numbers_that_never_repeat_may_count_the_rows(read, tmp_path):
    write_image(tmp_path / "d.jpg")
    text = "path,id\na.jpg,1\nb.jpg,2\nc.jpg,3\nd.jpg,4"
    with pytest.raises(DataError, match=r"no number repeats.*--columns identity=1"):
        read(text)
    assert len(read(text, columns={"identity": "id"})[0]) == 4


def test_a_query_in_the_gallery_is_there_once(read):
    text = "a.jpg,Ana,1,query\na.jpg,Ana,1,gallery\na.jpg,Ana,1,gallery"
    assert read(text, split="gallery") == (["Ana"], [1])


def test_a_manifest_in_a_code_page_is_recognised_and_asks_for_its_encoding(tmp_path):
    write_image(tmp_path / "a.jpg")
    (tmp_path / "people.csv").write_bytes("path,person\na.jpg,Zo\xe9\n".encode("cp1252"))
    with pytest.raises(DataError, match=r"line 2: .*encoding="):
        gr.open_any(tmp_path)
    train = gr.open_any(tmp_path, encoding="cp1252", test_fraction=0)["train"]
    assert train.identity_names == {1: "Zo\xe9"}
