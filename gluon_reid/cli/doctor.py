"""`gluon-reid doctor`: checks the installation. A framework is imported only in a subprocess."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import Literal, NamedTuple

from gluon_reid import __version__
from gluon_reid.core.threads import available_cores

_REQUIRED = ("numpy", "numba", "simplejpeg", "pillow", "pyarrow")
_OPTIONAL = ("gluoncv", "torch", "timm", "lmdb", "protobuf", "onnx", "onnxruntime", "ray")
_MXNET_BUILD = re.compile(r"mxnet([-_](cu\d+\w*|mkl|native))?", re.IGNORECASE)
_LIBRARY_REMEDIES = {
    "libgomp": "apt-get install libgomp1 (dnf: libgomp)",
    "libquadmath": "apt-get install libquadmath0 (dnf: libquadmath)",
    "libarmpl": "the Arm wheel needs the Arm Performance Libraries on LD_LIBRARY_PATH",
    "libamath": "the Arm wheel needs the Arm Performance Libraries on LD_LIBRARY_PATH",
    "libcudnn": "install cuDNN 8, and put it on LD_LIBRARY_PATH",
    "libnccl": "install NCCL 2, and put it on LD_LIBRARY_PATH",
    "libcuda.": "install the NVIDIA driver (in Docker: --gpus all), or use the CPU build",
    "libcu": "install the CUDA version that the build names, and put it on LD_LIBRARY_PATH",
    "libnvToolsExt": "install NVTX from CUDA 11, and put it on LD_LIBRARY_PATH",
    "libnv": "install the CUDA version that the build names, and put it on LD_LIBRARY_PATH",
}
# Each prints a framework's version, whether it is a CUDA build, and how many GPUs it sees.
_PROBES = {
    "mxnet": """
import json, gluon_reid, mxnet
mxnet.nd.ones(1).wait_to_read()
cuda = mxnet.runtime.Features().is_enabled("CUDA")
print(json.dumps([mxnet.__version__, cuda, mxnet.context.num_gpus()]))
""",
    "torch": """
import json, torch
cuda = bool(torch.version.cuda or torch.version.hip)
print(json.dumps([torch.__version__, cuda, torch.cuda.device_count()]))
""",
}
# mxnet-cu117 1.9.1 has code for sm_50, 60, 70, 80 and 86, and no PTX. Code runs within its major.
_MXNET_CAPABILITIES = range(5, 9)
_MXNET_CUDA = (
    "MXNet's CUDA build (mxnet-cu117) runs on compute capability 5.0 to 8.9, so on no H100 or "
    "anything newer, and needs the system's CUDA 11, cuDNN 8, NCCL 2 and libnvToolsExt"
)
_USE_PYTORCH = "install a CUDA build of PyTorch, on which the same commands run"
_PROBE_SECONDS = 120
_SHARED_MEMORY = "/dev/shm"
_ENOUGH_SHARED_BYTES = 2**30
_ENOUGH_DESCRIPTORS = 1024


class Finding(NamedTuple):
    """One line of the report."""

    topic: str
    status: Literal["ok", "warning", "error"]
    detail: str
    remedy: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    findings = examine()
    if args.json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for topic, status, detail, remedy in findings:
            print(f"{status:<8} {topic:<17} {detail}")
            if remedy:
                print(f"{'':<26} -> {remedy}")
    return int(any(finding.status == "error" for finding in findings))


def examine() -> list[Finding]:
    """Run every check that applies here."""
    has_mxnet = util.find_spec("mxnet") is not None
    findings = [*check_versions(has_mxnet), check_builds()]
    if has_mxnet:
        findings.append(check_libraries())
    findings += check_frameworks([name for name in _PROBES if util.find_spec(name)])
    findings.append(check_threads())
    if sys.platform == "linux":
        findings.append(check_shared_memory())
    if os.name == "posix":
        findings.append(check_descriptors())
    return findings


def check_versions(has_mxnet: bool) -> Iterator[Finding]:
    python = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    if has_mxnet and sys.version_info[:2] > (3, 12):
        yield Finding("Python", "error", python, "MXNet needs NumPy 1: use Python 3.10 to 3.12")
    else:
        yield Finding("Python", "ok", python)
    versions = {name: _version(name) for name in _REQUIRED + _OPTIONAL}
    present = "".join(f", {name} {version}" for name, version in versions.items() if version)
    yield Finding("packages", "ok", f"gluon_reid {__version__}{present}")
    required = (*_REQUIRED, "gluoncv") if has_mxnet else _REQUIRED
    if missing := " ".join(name for name in required if not versions[name]):
        yield Finding("packages", "error", f"not installed: {missing}", f"pip install {missing}")
    if has_mxnet and (numpy := versions["numpy"]) and not numpy.startswith("1."):
        yield Finding("packages", "error", f"MXNet fails on NumPy {numpy}", 'pip install "numpy<2"')


def check_builds() -> Finding:
    installed = (
        (found.metadata["Name"] or "", found.version) for found in metadata.distributions()
    )
    builds = {name: version for name, version in installed if _MXNET_BUILD.fullmatch(name)}
    detail = ", ".join(f"{name} {version}" for name, version in sorted(builds.items()))
    if len(builds) > 1:
        return Finding(
            "MXNet builds",
            "error",
            f"{detail} overwrite each other's files",
            f"pip uninstall -y {' '.join(sorted(builds))}, then install only one of them",
        )
    if not builds and util.find_spec("mxnet") is None:
        detail = "none: batches come as NumPy's or PyTorch's arrays; models run on PyTorch"
        return Finding("MXNet builds", "ok", detail)
    return Finding("MXNet builds", "ok", detail or "one that pip did not install")


def check_libraries() -> Finding:
    spec = util.find_spec("mxnet")
    library = Path(spec.origin).with_name("libmxnet.so") if spec and spec.origin else None
    listing = _output_of("ldd", str(library)) if library and library.exists() else None
    if listing is None:
        return Finding("system libraries", "warning", "not checked: no libmxnet.so, or no ldd")
    missing = sorted(set(re.findall(r"(\S+) => not found", listing)))
    if not missing:
        return Finding("system libraries", "ok", "all that libmxnet.so needs are there")
    remedies = dict.fromkeys(map(_library_remedy, missing))
    return Finding(
        "system libraries", "error", f"missing {', '.join(missing)}", "; ".join(remedies)
    )


def check_frameworks(installed: list[str]) -> Iterator[Finding]:
    """Whether each framework imports, and whether any of them can use the driver's GPUs."""
    query = "nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"
    cards = re.findall(r"^(.+), (\d+)\.(\d+)$", _output_of(*query) or "", re.MULTILINE)
    mxnet_fits = all(int(major) in _MXNET_CAPABILITIES for _, major, _ in cards)
    seen: dict[str, int] = {}
    builds = []
    for name in installed:
        try:
            version, cuda, seen[name] = _probe(name)
        except RuntimeError as error:
            remedy = f"mend the errors above; if there are none, reinstall {name}"
            yield Finding(f"import {name}", "error", str(error), remedy)
        else:
            builds.append(cuda)
            yield Finding(f"import {name}", "ok", f"{version}, {'CUDA' if cuda else 'CPU'} build")
    if not installed:
        yield Finding("models", "warning", "only ONNX files run", "pip install torch")
    listed = ", ".join(f"{name} ({major}.{minor})" for name, major, minor in cards)
    detail = "; ".join(
        [f"the driver lists {listed or 'none'}", *(f"{n} sees {gpus}" for n, gpus in seen.items())]
    )
    if not cards or seen.get("torch") or (seen.get("mxnet") and mxnet_fits):
        yield Finding("GPUs", "ok", detail)
    elif any(builds) and not any(seen.values()):
        yield Finding("GPUs", "warning", detail, "check the driver and CUDA_VISIBLE_DEVICES")
    else:
        other = "; or pip uninstall -y mxnet, and install mxnet-cu117" * mxnet_fits
        yield Finding("GPUs", "warning", detail, _USE_PYTORCH + other * ("mxnet" in installed))
    if "mxnet" in installed:
        yield Finding("MXNet on GPUs", "ok", f"{_MXNET_CUDA}. PyTorch serves the others")


def check_threads() -> Finding:
    cores, setting = available_cores(), os.environ.get("OMP_NUM_THREADS", "")
    detail = f"{cores} usable cores; OMP_NUM_THREADS is {setting or 'not set'}"
    if setting.isdecimal() and int(setting) > cores:
        return Finding("threads", "warning", detail, f"export OMP_NUM_THREADS={cores}")
    return Finding("threads", "ok", detail)


def check_shared_memory() -> Finding:
    remedy = (
        "gluon_reid's loader does not need it, but Gluon's worker processes and GluonCV's "
        "batchify functions do: docker run --shm-size=2g"
    )
    if not os.path.isdir(_SHARED_MEMORY):
        return Finding("shared memory", "warning", f"there is no {_SHARED_MEMORY}", remedy)
    total, _, free = shutil.disk_usage(_SHARED_MEMORY)
    detail = f"{_SHARED_MEMORY} has {free >> 20:,} of {total >> 20:,} MiB free"
    if free < _ENOUGH_SHARED_BYTES:
        return Finding("shared memory", "warning", detail, remedy)
    return Finding("shared memory", "ok", detail)


def check_descriptors() -> Finding:
    import resource  # Windows has none

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return Finding("open files", "ok", "no limit")
    if limit < _ENOUGH_DESCRIPTORS:
        return Finding("open files", "warning", f"the limit is {limit}", "ulimit -n 4096")
    return Finding("open files", "ok", f"the limit is {limit:,}")


def _probe(framework: str) -> tuple[str, bool, int]:
    try:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBES[framework]],
            capture_output=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"did not finish within {_PROBE_SECONDS} s") from None
    if probe.returncode:
        errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", probe.stderr, re.MULTILINE)
        raise RuntimeError(errors[-1] if errors else f"crashed with status {probe.returncode}")
    return json.loads(probe.stdout.splitlines()[-1])


def _library_remedy(library: str) -> str:
    known = (remedy for start, remedy in _LIBRARY_REMEDIES.items() if library.startswith(start))
    return next(known, f"install the system package that has {library}")


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
