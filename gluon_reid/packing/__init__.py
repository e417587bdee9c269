"""Packs: a dataset in one checked, memory-mapped Arrow file. docs/files.md has the format."""

from gluon_reid.packing.dataset import PackedDataset
from gluon_reid.packing.folders import is_pack, open_packed_reid, pack_splits
from gluon_reid.packing.packer import pack, pack_together
from gluon_reid.packing.reader import verify_pack

__all__ = [
    "PackedDataset",
    "is_pack",
    "open_packed_reid",
    "pack",
    "pack_splits",
    "pack_together",
    "verify_pack",
]
