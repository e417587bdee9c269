import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gluon_reid import DataError, Field
from gluon_reid.core.dtypes import as_array, common_dtype, convert

DTYPES = st.sampled_from(["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
FINITE = {"allow_nan": False, "allow_infinity": False}


def holds(dtype, number):
    """By exact arithmetic, with none of NumPy's rules of promotion."""
    if dtype.kind == "b":
        return number in (0, 1)
    if dtype.kind in "iu":
        return number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    with np.errstate(over="ignore"):
        rounded = float(dtype.type(float(number)))
    return np.isfinite(rounded) and (isinstance(number, float) or Fraction(rounded) == number)


@given(DTYPES.flatmap(lambda dtype: hnp.arrays(dtype, 1, elements=FINITE)), DTYPES)
@example(np.array([2**63], "u8"), "i8")
@example(np.array([-1], "i1"), "u1")
@example(np.array([2**63 - 1]), "f8")
@example(np.array([2**53 + 1]), "f8")
@example(np.array([-(2**63)]), "f2")
@example(np.array([2.0**63]), "i8")
@example(np.array([2**24 + 1], "i4"), "f4")
@example(np.array([1e300]), "f4")
@example(np.array([0.5]), "?")
def test_convert_succeeds_exactly_when_the_value_survives(array, target):
    target, number = np.dtype(target), array.item()
    if not holds(target, number):
        with pytest.raises(DataError, match="does not fit"):
            convert(array, target, "x")
    elif array.dtype.kind == target.kind == "f":
        assert convert(array, target, "x").item() == float(target.type(number))
    else:
        assert convert(array, target, "x").item() == number


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (16777217, "int64"),
        (0.5, "float32"),
        (True, "bool"),
        ([1, 10.5], "float32"),
        ([16777217, 0.5], "float64"),
        ([[1, 2], [3, 4]], "int64"),
        (range(3), "int64"),
        (np.float64(0.1), "float64"),
        ([np.int32(1), np.int32(2)], "int32"),
        (np.array([1, 2], object), "int64"),
    ],
)
def test_python_values_get_their_dtype(value, dtype):
    array = as_array(value, "x")
    assert array.dtype == dtype
    assert array.tolist() == np.array(value).tolist()


def test_a_declared_float64_keeps_a_python_float_whole():
    assert as_array([0.1, 1], "x", "float64").tolist() == [0.1, 1]


@pytest.mark.parametrize(
    "value", [None, [1, None], "7", ["7"], [[1], [2, 3]], 2**64, 1e39, 1j, np.array([1j]), {}]
)
def test_what_is_not_an_array_of_numbers_is_refused(value):
    with pytest.raises(DataError, match=r"^here: "):
        as_array(value, "here")


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(DataError, match="nest deeper"):
        as_array(endless, "x")


def test_nan_is_no_integer():
    with pytest.raises(DataError, match="nan"):
        convert(np.array([np.nan]), "int64", "x")


def test_empty_arrays_have_no_say_in_the_dtype():
    assert common_dtype([np.empty(0), np.ones(2, "uint8")]) == "uint8"


def test_field_converts_exactly_and_names_both_sides():
    field = pickle.loads(pickle.dumps(Field("int64", (20, 1))))
    assert field.check(np.ones((20, 1), "int32"), "x").dtype == "int64"
    with pytest.raises(DataError, match=r"\(20, 1\).*found shape \(21, 1\)"):
        field.check(np.ones((21, 1), "int64"), "x")
    with pytest.raises(DataError, match=r"0\.5"):
        field.check(np.full((20, 1), 0.5), "x")
    assert Field("float32", (None, 4)).check([], "x").shape == (0, 4)


@pytest.mark.parametrize("arguments", [(None,), ("complex64",), (str, (2,)), ("int8", (-1,))])
def test_impossible_fields_are_refused(arguments):
    with pytest.raises(DataError):
        Field(*arguments)
