"""Writes RecordIO files: through MXNet where it is installed, and else by the format's rules."""

import struct

import numpy as np

from tests.helpers import mx

_MAGIC = struct.pack("<I", 0xCED7230A)


def write_records(path, records):
    """`records` are (key, label, payload). The index goes beside `path`."""
    (_by_mxnet if mx else by_the_rules)(path, records)
    return path


def _by_mxnet(path, records):
    file = mx.recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "w")
    for key, label, payload in records:
        file.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), payload))
    file.close()


def by_the_rules(path, records):
    data, index = b"", ""
    for key, label, payload in records:
        labels = np.float32(label).tobytes() if np.ndim(label) else b""
        record = struct.pack("<IfQQ", len(labels) // 4, 0 if labels else label, key, 0)
        record += labels + payload
        # A record is split wherever the magic number stands at a multiple of four.
        cuts = [at for at in range(0, len(record), 4) if record[at : at + 4] == _MAGIC]
        starts, ends = [0, *(at + 4 for at in cuts)], [*cuts, len(record)]
        flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
        index += f"{key}\t{len(data)}\n"
        for flag, start, end in zip(flags, starts, ends, strict=True):
            data += _MAGIC + struct.pack("<I", flag << 29 | end - start) + record[start:end]
        data += bytes(-len(data) % 4)
    path.write_bytes(data)
    path.with_suffix(".idx").write_text(index)
