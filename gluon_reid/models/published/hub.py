"""Short names for weights on the Hugging Face Hub, and their download."""

import os
from pathlib import Path

from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.files import PathLike, expand

RECOMMENDED = "osnet_ain_x1_0_msmt17"

_OSNET = "kaiyangzhou/osnet"
_WIDTHS = ("x1_0", "x0_75", "x0_5", "x0_25")
_RECIPE = "combineall_256x128_amsgrad_ep150_stp60_lr0.0015_b64_fb10_softmax_labelsmooth_flip_jitter"
_AIN_RECIPE = "256x128_amsgrad_ep50_lr0.0015_coslr_b64_fb10_softmax_labsmth_flip_jitter"

# Each is a repository and a file in it.
NAMED = {
    RECOMMENDED: (_OSNET, f"{RECOMMENDED}_{_AIN_RECIPE}.pth"),
    **{
        f"osnet_{form}_msmt17": (_OSNET, f"osnet_{form}_msmt17_{_RECIPE}.pth")
        for form in ("ibn_x1_0", *_WIDTHS)
    },
}
IMAGENET = {
    **{f"resnet{n}": (f"timm/resnet{n}.a1_in1k", "model.safetensors") for n in (18, 34, 50, 101)},
    **{f"osnet_{width}": (_OSNET, f"osnet_{width}_imagenet.pth") for width in _WIDTHS},
}


def locate(source: PathLike) -> Path:
    """The file that a path or a short name stands for. A path that exists comes first."""
    path = expand(source)
    if path.exists():
        return path
    if (name := os.fspath(source)) in NAMED:
        return download(*NAMED[name])
    if name.startswith("osnet") and not path.suffix:
        raise DataError(f"{name}: no such file, and no such model; choose from {', '.join(NAMED)}")
    return path


def download(repository: str, file: str) -> Path:
    """The Hub's client shows a progress bar, and keeps the file for the next time."""
    hub = import_extra("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the client lets its HTTP library's own errors out
        raise DataError(
            f"cannot fetch {file} of '{repository}' from the Hugging Face Hub "
            f"({' '.join(str(error).split())}); check the name and the network, or download the "
            "file and give its path"
        ) from error
