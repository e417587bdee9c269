import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid.core.errors import DataError
from gluon_reid.formats.common.yaml_files import parse_yaml, read_yaml

DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_values_are_typed_unless_asked_otherwise(tmp_path):
    path = tmp_path / "x.yaml"
    path.write_text("rate: 3e-4\nflag: no\nbase: &b {k: 1}\nmore: {<<: *b}", encoding="utf-16")
    assert read_yaml(path) == {"rate": 3e-4, "flag": False, "base": {"k": 1}, "more": {"k": 1}}
    assert read_yaml(path, as_typed=True)["flag"] == "no"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: !!python/object/apply:len [[]]", "line 2.*constructor"),
        ("a: 1\nb: 2\na: 3", "line 3.*'a' appears twice"),
        ("a:\n\tb: 1", "line 2.*indent with spaces"),
        ("when: 2024-13-45", "month"),
        ("[" * 5000, "deeper than the limit"),
        ("&a [*a]", "inside its own anchor"),
        (DOUBLING, "expands to more than the limit"),
    ],
    ids=["object", "twice", "tab", "date", "deep", "cycle", "doubling"],
)
def test_refusals(text, message):
    with pytest.raises(DataError, match=r"x\.yaml.*" + message):
        parse_yaml(text, "x.yaml")


PIECES = [*"[]{}:,-?&*|>'\"\n \\#\0a1", "!!int ", "!!bool ", "!!timestamp ", "!!set ", "<<", "0x_"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_value_or_a_data_error(text):
    try:
        parse_yaml(text, "x.yaml")
    except DataError as error:
        assert str(error).startswith("x.yaml")
