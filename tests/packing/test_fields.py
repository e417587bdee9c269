"""Packs of users' own samples: declared and inferred fields, containers and images."""

import pickle
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gluon_reid import DataError, Field, PackedDataset, pack
from gluon_reid.backend import to_batch_array
from tests.packing.sets import assert_same, encode, every, pixels

pytestmark = pytest.mark.usefixtures("small_chunks")

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]


class Pair(NamedTuple):
    points: np.ndarray
    name: str


@given(st.data(), st.sampled_from(DTYPES), st.lists(st.none() | st.integers(0, 3), max_size=3))
def test_any_field_reads_back_exactly(target, data, dtype, shape):
    lengths = st.tuples(*(st.integers(0, 3) if n is None else st.just(n) for n in shape))
    sample = st.tuples(arrays.arrays(dtype, lengths), st.text(), st.binary())
    samples = data.draw(st.lists(sample, min_size=1, max_size=5))
    fields = {"a": Field(dtype, shape), "b": Field(str), "c": Field(bytes)}
    for declared in (fields, None):  # without the search for randomness, which takes longest
        assert_same(
            every(PackedDataset(pack(samples, target, declared, allow_random=True))), samples
        )


@pytest.mark.parametrize("dtype", ["int32", ">i4", "uint16", "float64"])
def test_a_narrower_dtype_is_stored_exactly_in_the_declared_one(target, dtype):
    values = np.arange(40).astype(dtype).reshape(20, 2)[:, :1]
    packed = PackedDataset(pack([(values,)], target, {"target": Field("int64", (20, 1))}))
    assert_same(packed[0], (np.arange(0, 40, 2).reshape(20, 1),))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize(
    ("value", "actual"),
    [
        (np.zeros((21, 1), np.int32), "(21, 1)"),
        (np.full((20, 1), 0.5), "0.5"),
        (0.5, "0.5"),
        (None, "None"),
        ("seven", "seven"),
        (np.full((20, 1), 1 << 63, np.uint64), str(1 << 63)),
    ],
)
def test_a_misfit_names_field_sample_declared_and_actual(target, value, actual, num_workers):
    samples = [(np.zeros((20, 1), np.int32),)] * 5 + [(value,)]
    with pytest.raises(DataError) as caught:
        pack(samples, target, {"target": Field("int64", (20, 1))}, num_workers)
    for part in (str(target), "field 'target'", "sample 5", "'int64', (20, 1)", actual):
        assert part in str(caught.value)
    assert list(target.parent.iterdir()) == []


def test_inference_follows_the_dtype_rules(target):
    sample = (16777217, 0.1, True, "é", b"\0", to_batch_array(np.ones(2, "int32")), [[1, 2]])
    packed = PackedDataset(pack([sample], target))
    assert list(packed.fields.values()) == [
        *map(Field, ["int64", "float32", "bool", str, bytes]),
        Field("int32", (2,)),
        Field("int64", (1, 2)),
    ]
    assert packed[0][:5] == (16777217, np.float32(0.1), True, "é", b"\0")


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_sample_that_probing_missed_widens_the_field(target, num_workers):
    samples = [{"boxes": [], "score": 1} for _ in range(100)]
    samples[31] = {"boxes": [[1, 2, 3, 4]], "score": 16777217}
    samples[57] = {"boxes": [[0, 0, 10.5, 1]] * 2, "score": 0.5}
    packed = PackedDataset(pack(samples, target, num_workers=num_workers))
    assert packed.fields == {"boxes": Field("float32", (None, 4)), "score": Field("float64")}
    assert packed[0]["boxes"].shape == (0, 4)
    assert (packed[31]["score"], packed[57]["boxes"][1, 2]) == (16777217, 10.5)


@pytest.mark.parametrize(
    "sample",
    [
        np.arange(3),
        "text",
        (np.arange(3),),
        [np.arange(3), "a"],
        {"b": np.arange(3), "a": "a"},
        Pair(np.arange(3), "a"),
    ],
)
def test_the_container_comes_back(target, sample):
    assert_same(PackedDataset(pack([sample], target))[0], sample)


def test_a_named_tuple_whose_class_is_absent_keeps_its_names(target, monkeypatch):
    pack([Pair(np.arange(3), "a")], target)
    monkeypatch.delattr(sys.modules[__name__], "Pair")
    sample = pickle.loads(pickle.dumps(PackedDataset(target)[0]))
    assert (sample.points.tolist(), sample.name) == ([0, 1, 2], "a")


def test_samples_are_copies_and_indices_are_checked(target):
    packed = PackedDataset(pack([np.arange(3), np.arange(2)], target))
    packed[-1][:] = 9
    assert packed[1].tolist() == [0, 1]
    with pytest.raises(IndexError):
        packed[2]


def test_an_empty_dataset_needs_declared_fields(target):
    with pytest.raises(DataError, match="pass fields="):
        pack([], target)
    assert len(PackedDataset(pack([], target, {"x": Field("int64")}))) == 0


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([(1, 2), (1,)], {}, "sample 1: expected the 2 fields"),
        ([(1, 2)], {"fields": {"a": Field("int64")}}, "found 2 values"),
        ([{"a": 1}, {"b": 1}], {}, r"keys \['b'\]"),
        ([(1,), ("a",)], {}, "sample 1.*found str"),
        ([("a",), (1,)], {}, "sample 1.*found int"),
        ([np.zeros(2), np.zeros((2, 2))], {}, r"found shape \(2, 2\)"),
        ([(1, {"a": 1})], {}, "samples are flat"),
        ([{1: 1}], {}, "named by str"),
        ([{"a": [], "a.shape0": 1}, {"a": [1], "a.shape0": 1}], {}, "rename it"),
        (["\ud800"], {}, "not valid Unicode"),
        ([()], {}, "no fields"),
        ([()], {"images": "decoded"}, "no fields"),
        ([1], {"fields": {"a": "int64"}}, "map names to Fields"),
        ([1], {"images": "jpeg"}, "'encoded' or 'decoded'"),
        ([1], {"num_workers": -1}, "num_workers"),
        ([np.zeros((3, 4, 4), np.float32)], {"height": 2}, "expected an image"),
        ([(b"no image", 0)], {"images": "encoded"}, "field 'field0': sample 0"),
        (iter([1]), {}, "len"),
    ],
)
def test_what_cannot_be_packed_is_explained(target, samples, options, message):
    with pytest.raises(DataError, match=message):
        pack(samples, target, **options)
    assert list(target.parent.iterdir()) == []


@pytest.mark.parametrize("images", ["encoded", "decoded"])
def test_an_image_is_an_array_a_file_s_bytes_or_a_path(tmp_path, target, images):
    (tmp_path / "2.png").write_bytes(encode(pixels(2, 3, 9)))
    given = [pixels(0), encode(pixels(1, 5, 5)), tmp_path / "2.png"]
    expected = [pixels(0), pixels(1, 5, 5), pixels(2, 3, 9)]
    for build in (lambda image: (image, 7), lambda image: {"label": 7, "image": image}):
        packed = PackedDataset(pack(list(map(build, given)), target, images=images))
        assert_same(every(packed), list(map(build, expected)))
        target = target.with_stem("other")  # Windows cannot replace a pack that is open


def test_other_tools_read_the_file_as_arrow_with_wide_offsets(target):
    samples = [{"x": np.ones((n, 2), np.uint8), "name": "é" * n, "raw": b"x"} for n in range(3)]
    table = pa.ipc.open_file(pack(samples, target)).read_all()
    table.validate(full=True)
    assert table.schema.types == [
        pa.large_list(pa.uint8()),
        pa.int64(),
        pa.large_string(),
        pa.large_binary(),
    ]
    assert table.to_pylist()[2] == {"x": [1] * 4, "x.shape0": 2, "name": "éé", "raw": b"x"}
