"""Caffe's Datums and LMDB databases, without Caffe. These need the `caffe` extra."""

from gluon_reid.formats.caffe.dataset import CaffeLmdbDataset
from gluon_reid.formats.caffe.datum import array_to_datum, datum_to_array, parse_datum
from gluon_reid.formats.caffe.writer import write_lmdb

__all__ = ["CaffeLmdbDataset", "array_to_datum", "datum_to_array", "parse_datum", "write_lmdb"]
