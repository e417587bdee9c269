"""Stored versions, and files that are not what was written."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gluon_reid import DataError, PackedDataset, pack, transforms
from gluon_reid.core.errors import Report
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.packing import verify_pack, writer
from tests.packing.sets import TYPED_SETS, every, pixels

VERSION_1 = Path(__file__).with_name("version1.arrow")


@pytest.mark.parametrize("version", [1, 2])
def test_a_pack_of_each_version_reads(version):
    verify_pack(file := VERSION_1.with_stem(f"version{version}"))
    packed = PackedDataset(file)
    assert (packed.kind, packed.classes) == ("detection", ("cat", "dog"))
    folder = Path("photos") if version == 1 else file.resolve().with_name("photos")
    assert list(map(Path, packed.paths)) == [folder / f"{name}.png" for name in "abc"]
    for index, size in enumerate([(2, 3), (4, 2), (3, 3)]):
        expected = np.arange(size[0] * size[1] * 3).reshape(*size, 3) + 10 * index
        np.testing.assert_array_equal(packed[index].image, expected)
    annotations = [[part.tolist() for part in sample[1:]] for sample in every(packed)]
    assert annotations == [
        [[[0, 0, 1.5, 2], [1, 1, 3, 2]], [1, 0], [False, True]],
        [[], [], []],
        [[[0, 1, 2, 3]], [0], [False]],
    ]


def test_a_newer_version_is_refused(target):
    target.write_bytes(VERSION_1.read_bytes().replace(b'"version":1', b'"version":3'))
    with pytest.raises(DataError, match=r"version 3.*upgrade"):
        PackedDataset(target)


def test_every_truncation_is_refused_on_opening(target):
    data = VERSION_1.read_bytes()
    for length in (*range(0, len(data), 61), *range(len(data) - 12, len(data))):
        target.write_bytes(data[:length])
        with pytest.raises(DataError, match=r"set\.arrow"):
            PackedDataset(target)


def test_other_files_are_refused(target):
    with pytest.raises(DataError, match="cannot read"):
        PackedDataset(target)
    with pytest.raises(DataError, match="found a folder"):
        PackedDataset(target.parent)
    packed = pa.ipc.open_file(VERSION_1).read_all()
    for table, message in ((pa.table({"x": [1]}), "not a pack"), (packed, "compressed")):
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_file(target, table.schema, options=options) as file:
            file.write_table(table)
        with pytest.raises(DataError, match=message):
            PackedDataset(target)


@pytest.mark.usefixtures("small_chunks")
def test_verifying_names_each_damaged_field_and_chunk(target):
    samples = [{"image": pixels(index), "name": f"name{index}"} for index in range(6)]
    data = pack(samples, target).read_bytes()
    verify_pack(target)
    image = pixels(3).tobytes()
    target.write_bytes(data.replace(image, image[::-1]).replace(b"name5", b"name6"))
    report = Report(collect=True)
    verify_pack(target, report)
    assert [problem.where for problem in report.problems] == [
        f"{target}: field 'image', samples 2 to 3",
        f"{target}: field 'name', samples 4 to 5",
    ]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("reid", np.int64([16777217] * 2).tobytes(), np.int64([16777217, 5]).tobytes()),
        ("detection", np.float32([10.5]).tobytes(), np.float32([11.5]).tobytes()),
        ("detection", b'"cat","dog"', b'"dog","cat"'),
        ("text", b"007", b"700"),
        ("plain", np.int64([123456]).tobytes(), np.int64([123457]).tobytes()),
    ],
    ids=["identity", "box", "classes", "text", "label"],
)
def test_a_changed_label_is_refused_on_opening(tmp_path, target, kind, old, new):
    plain = [(pixels(0), 1), (pixels(1), 2), (pixels(2), 123456)]
    data = pack(plain if kind == "plain" else TYPED_SETS[kind](tmp_path / "a"), target).read_bytes()
    target.write_bytes(data.replace(old, new))
    with pytest.raises(DataError, match="checksum does not match"):
        PackedDataset(target)


def test_another_tool_s_arrow_file_is_not_replaced_but_a_cut_pack_is(target):
    pa.ipc.new_file(str(target), pa.schema([("x", pa.int64())])).close()
    with pytest.raises(DataError, match="is not a pack"):
        pack([1], target)
    target.write_bytes(VERSION_1.read_bytes()[:-200])
    assert every(PackedDataset(pack([1], target))) == [1]


@pytest.fixture(scope="module")
def sound_packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs")
    plain = [{"x": np.ones((n, 2, n)), "y": "é" * n, "z": n} for n in range(3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "CHUNK_ROWS", 2)
        packs = [pack(plain, folder / "plain.arrow")] + [
            pack(make(folder / kind).take(3), folder / f"{kind}-{images}.arrow", images=images)
            for kind, make in TYPED_SETS.items()
            for images in ("encoded", "decoded")
        ]
    return [path.read_bytes() for path in packs]


def use_in_every_way(path):
    dataset = PackedDataset(path)
    for name in dataset.columns:
        with suppress(DataError):
            getattr(dataset, name)
    for index in range(len(dataset)):
        with suppress(DataError):
            dataset[index]
    if dataset.kind != "plain":
        dataset = PackedDataset(path, transforms.detection_test(height=8, width=8))
        fused_fetch(dataset, dataset.batchify())([0, 1, 2])


@pytest.mark.posix
@settings(max_examples=200)
@given(st.data())
@pytest.mark.slow
def test_any_flipped_bit_is_found_and_raises_only_data_errors(sound_packs, target, data):
    damaged = bytearray(sound_packs[data.draw(st.integers(0, len(sound_packs) - 1))])
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    target.unlink(missing_ok=True)
    target.write_bytes(damaged)
    with pytest.raises(DataError):
        verify_pack(target)
    with suppress(DataError):
        use_in_every_way(target)
