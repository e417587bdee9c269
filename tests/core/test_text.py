import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import DataError
from gluon_reid.core.text import decode_text, name_key, read_text, read_utf8

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ["", "é\n", "a.jpg;José\nb.jpg;007\n", "京A1\n", "+AGE-\n"])
def test_unicode_reads_the_same_however_it_was_saved(tmp_path, encoding, newline, text):
    (tmp_path / "t").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_unicode_needs_no_mark(encoding):
    assert decode_text("cat\r\ndog\r\n".encode(encoding), "t") == "cat\ndog\n"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", "süß"), ("cp1250", "ciężarówka"), ("gbk", "京A1")),
        *(("shift_jis", "車両"), ("cp1251", "кошка"), ("mac_roman", "Zoé")),
    ],
)
def test_a_code_page_is_never_guessed(encoding, text):
    data = f"plain\r\n{text}".encode(encoding)
    assert decode_text(data, "t", encoding) == f"plain\n{text}"
    with pytest.raises(DataError, match=r"t, line 2: .*encoding="):
        decode_text(data, "t")


@given(st.text("aé京😀,\n", max_size=20), st.integers(0x80, 0xFF), st.text("aé京\n", max_size=5))
def test_a_stray_byte_is_refused_with_its_line(before, stray, after):
    line = before.count("\n") + 1
    with pytest.raises(DataError, match=f"line {line}:"):
        decode_text(before.encode() + bytes([stray]) + after.encode(), "t")


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_files_own_mark_outranks_the_encoding_of_its_set(saved):
    assert decode_text("京A1".encode(saved), "t", "gbk") == "京A1"


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"a", "klingon", "'klingon' is not a known"),
        (b"a", "hex", "'hex' is not a known"),
        (b"cat\ndog\0\0\0", None, "line 2: holds binary data"),
    ],
)
def test_refusals_name_the_cause(data, encoding, cause):
    with pytest.raises(DataError, match=cause):
        decode_text(data, "t", encoding)


def test_composed_and_decomposed_names_are_one():
    assert name_key("Zoe\u0301") == name_key("Zo\xe9") == "Zo\xe9"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_any_unicode_is_handed_on_as_utf8(tmp_path, encoding):
    (tmp_path / "t").write_bytes('["猫", "dog"]'.encode(encoding))
    assert read_utf8(tmp_path / "t", 100) == '["猫", "dog"]'.encode()


def test_a_large_utf8_file_is_held_once_and_checked_to_its_end(tmp_path):
    data = '"猫", '.encode() * 1_500_000
    (tmp_path / "t").write_bytes(data)
    tracemalloc.start()
    try:
        assert read_utf8(tmp_path / "t", len(data)) == data
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(data)
    finally:
        tracemalloc.stop()
    (tmp_path / "t").write_bytes(b"1,\n" * 600_000 + '"Zoé"'.encode("cp1252"))
    with pytest.raises(DataError, match="line 600001"):
        read_utf8(tmp_path / "t", len(data))


def test_joined_files_lose_all_their_marks():
    assert decode_text("a\r\n".encode("utf-8-sig") * 2, "t") == "a\na\n"
