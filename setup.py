import os
import re
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "gluon_reid/__init__.py").read_text())[0]

# A lower bound with no other reason is the oldest release on which the tests have passed.
DATA_LAYER = [
    "braceexpand>=0.1.7",  # with which WebDataset expands its patterns
    "cloudpickle>=2.2",
    "contourpy>=1.0.1",  # as matplotlib requires it
    "deflate>=0.9",  # libdeflate, which the PNG kernel calls
    "defusedxml>=0.7",
    "lazy_loader>=0.3",
    "matplotlib>=3.6",
    "msgspec>=0.18.6",
    "numba>=0.68",  # core/jit.py extends its private cache class
    "numpy>=1.23",
    "pillow>=11.3",  # the first whose wheels decode AVIF
    "pillow-heif>=1.8",  # HEIC; the last for Python 3.10
    "pyarrow>=21",  # packs need footer metadata
    "pycocotools>=2.0.11",
    "pyyaml>=6",
    "rapidfuzz>=3",
    "safetensors>=0.4",
    "scipy>=1.9",
    "simplejpeg>=1.7",
    "tqdm>=4.64",
]
# Its Arm wheel lacks libraries, its Windows and macOS wheels are older or untried, and Python 3.13
# has no NumPy 1.
MXNET_RUNS = "sys_platform == 'linux' and platform_machine == 'x86_64' and python_version < '3.13'"
WITH_MXNET = [
    f"mxnet>=1.9.1,<2; {MXNET_RUNS}",  # the last release; the backend calls its C API
    f"gluoncv>=0.10.5; {MXNET_RUNS}",  # the last release
    f"huggingface_hub>=0.20; {MXNET_RUNS}",
    # MXNet uses np.bool, which NumPy 1.24 removed. Python 3.12 has no older NumPy than 1.26, so
    # there the package restores the alias. MXNet cannot be made to run on NumPy 2 so simply.
    f"numpy<1.24; {MXNET_RUNS} and python_version < '3.12'",
    f"numpy<2; {MXNET_RUNS}",
    # 25 is the last that is known to import with NumPy 1: 27 refuses to, and does not declare it.
    f"pyarrow<26; {MXNET_RUNS}",
    # It provides distutils, which MXNet and GluonCV import.
    f"setuptools; {MXNET_RUNS} and python_version >= '3.12'",
]
EXTRAS = {
    "caffe": [
        "lmdb>=3",  # the tests of damaged pages fail on 2.2, and crash 1.4
        "protobuf>=4.22",  # the first with message_factory.GetMessageClass
    ],
    "docs": [
        "mkdocstrings[python]",
        "ruff",  # it wraps the reference's long signatures
        "zensical>=0.1.6; python_version >= '3.11'",
    ],
    "onnx": [f"onnx<1.19; {MXNET_RUNS}", "onnx", "onnxruntime"],  # MXNet needs onnx.mapping
    # A local Ray is kept on loopback through private settings, tested on these two releases.
    # 2.60 is the last for Python 3.10.
    "ray": ["ray[data]>=2.60,<2.62"],
    "tensorboard": ["tensorboardX>=2.6.2"],  # the first for protobuf 4
    "video": ["av>=17"],  # the first that converts a frame by its own colour space
}
CHECKS = ["import-linter", "mypy", "ruff", "types-PyYAML"]
TESTS = ["hypothesis", "psutil", "pytest-xdist", "pytest>=8"]  # 8 for its new hook wrappers
EXTRAS["dev"] = [name for names in (*EXTRAS.values(), CHECKS, TESTS) for name in names]
# Not in `dev`: PyTorch's default build is gigabytes. Before 2.6, `weights_only` could run code.
EXTRAS["published"] = ["huggingface_hub>=0.20", "timm>=1.0.32", "torch>=2.6"]
EXTRAS["test"] = [*EXTRAS["caffe"], *EXTRAS["onnx"], *EXTRAS["video"], *TESTS]


class BuildWithShippedFiles(build_py):
    """Copies the script and the configs into the package. Links would not survive on Windows."""

    def run(self) -> None:
        if self.editable_mode:
            return super().run()
        package = Path(self.build_lib, "gluon_reid")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build may hold modules that moved
        super().run()
        shutil.copytree(HERE / "configs", package / "_shipped/configs")
        shutil.copy(HERE / "train_reid.py", package / "_shipped")


def build(requirements: list[str]) -> None:
    """`lite/setup.py` calls this too, so the two differ in nothing but what they require."""
    setup(
        name="gluon_reid",
        version=VERSION,
        description="Typed datasets, batchify functions and a fast loader for Gluon and PyTorch",
        long_description=(HERE / "README.md").read_text(encoding="utf-8"),
        long_description_content_type="text/markdown",
        license="Apache-2.0",
        python_requires=">=3.10",
        packages=find_packages(HERE, include=["gluon_reid", "gluon_reid.*"]),
        package_dir={"gluon_reid": os.path.relpath(HERE / "gluon_reid")},
        package_data={"": ["py.typed", "*.pyi"]},
        cmdclass={"build_py": BuildWithShippedFiles},
        include_package_data=False,
        install_requires=requirements,
        extras_require=EXTRAS,
        entry_points={"console_scripts": ["gluon-reid = gluon_reid.cli.main:main"]},
    )


if __name__ == "__main__":
    build([*DATA_LAYER, *WITH_MXNET])
