"""What a model's file holds, going by its content and never by its name."""

import re
from enum import Enum
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.models.tensor_files import (
    BLOCK_FORMAT,
    CHECKPOINT_FORMAT,
    EMBEDDINGS_FORMAT,
    TensorFile,
)


class Kind(Enum):
    CHECKPOINT = "a training run's checkpoint"
    BLOCK = "a saved block"
    ONNX = "an ONNX model"
    SAFETENSORS = "safetensors weights"
    TORCH = "PyTorch's weights"
    PARAMS = "MXNet's parameters"
    TIMM = "a model of timm's"  # a name, not a file


_REMEDY = "give a run's folder or checkpoint, a saved model, published weights or an ONNX file"
_STARTS = {
    # Its older format opens with a pickled magic number, and its newer one is a zip archive.
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19|PK\x03\x04.{26}.*data\.pkl": Kind.TORCH,
    rb"\x12\x01\0{14}": Kind.PARAMS,
    # Protobuf: the format's version, then the tag of another of a model's fields.
    rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]": Kind.ONNX,
}
_OTHERS = {
    rb"\Z": "is empty, as if it was cut short; copy it again",
    rb"version https://git-lfs": "is Git LFS's pointer to a file; fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": "is a web page; download the file it offers",
    rb'\s*\{\s*"nodes"': (
        "is MXNet's symbol file, which has neither weights nor an input size; open it with "
        "gluon.SymbolBlock.imports, and wrap that in gluon_reid.Model"
    ),
    rb"\xff\xd8\xff|\x89PNG": f"is an image, not a model; {_REMEDY}",
    rb"PK\x03\x04|\x1f\x8b": "is an archive; unpack it, and give the model inside",
    rb"\x89HDF": "is an HDF5 file, such as Keras writes; convert the model to ONNX",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code and is never loaded; save it as ONNX",
}


def kind_of(path: Path) -> Kind:
    """The kind of model in a file. For any other file, the error says what it is."""
    if not path.is_file():
        raise DataError(f"{path}: no such file; {_REMEDY}")
    with path.open("rb") as file:
        start = file.read(512)
    if re.match(rb".{4}\0{4}\{", start, re.DOTALL):
        return _kind_of_safetensors(path)
    for pattern, kind in _STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            return kind
    found = (text for pattern, text in _OTHERS.items() if re.match(pattern, start))
    unknown = f"is no kind of model that can be read (it starts with {start[:16]!r}); {_REMEDY}"
    raise DataError(f"{path}: {next(found, unknown)}")


def _kind_of_safetensors(path: Path) -> Kind:
    with TensorFile(path) as file:
        keys = file.metadata.keys()
    if EMBEDDINGS_FORMAT.key in keys:
        raise DataError(f"{path}: holds embeddings, not a model; give the model that computed them")
    if BLOCK_FORMAT.key in keys:
        return Kind.BLOCK
    return Kind.CHECKPOINT if CHECKPOINT_FORMAT.key in keys else Kind.SAFETENSORS
