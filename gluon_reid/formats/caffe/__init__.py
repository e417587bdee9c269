"""Caffe's LMDB databases of Datums."""
