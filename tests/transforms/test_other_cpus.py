"""Kernels take other ways on a CPU without AVX2, and must give the same values there."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import hashlib, sys
sys.modules["mxnet"] = None
import numpy as np
from gluon_reid import transforms

rng, chain = np.random.default_rng(0), transforms.reid_train(height=61, width=43)
images = [rng.integers(0, 256, (9 + width, width, 3), np.uint8) for width in range(1, 60)]
print(hashlib.sha256(np.stack([chain(image, rng) for image in images])).hexdigest())
"""


def digest(**variables):
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, check=True
    ).stdout


@pytest.mark.slow
def test_resizing_gives_the_same_bits_on_the_plainest_cpu(tmp_path):
    assert digest(NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == digest()
