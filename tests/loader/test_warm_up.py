"""Kernels are compiled, or loaded from the cache, before the workers start."""

import pytest

import gluon_reid as gr
from tests.loader.helpers import run_script

# Numba takes this lock to compile a kernel, and also to load one from its cache.
SCRIPT = """
from numba.core import event
from gluon_reid.cli.warm import run
from gluon_reid.transforms import *

people = gr.make_synthetic_market(sys.argv[0] + ".market", train_identities=4, test_identities=2)
boxes = np.array([[2, 2, 40, 60]], np.float32)

class Boxed(gr.Dataset):
    def __len__(self):
        return 8

    def load(self, index):
        image = np.zeros((64, 64, 3), np.uint8)
        return gr.DetectionSample(image, boxes, np.zeros(1, int), np.zeros(1, bool))

def late_kernels(loader):
    with event.install_recorder("numba:compiler_lock") as recorder:
        list(loader)
    return len(recorder.buffer)

size = Resize(height=32, width=32)
for steps in [
    reid_train(),
    [size, RandomApply([ColorJitter(contrast=0.5)])],
    [size, RandomHSV(), RandomGrayscale()],
    [size, RandomAffine(degrees=5)],
    [size, RandomBlur()],
    [size, AutoAugment()],
    [size, TrivialAugmentWide()],
    [size, CutMix(num_classes=4)],
    [size, MixUp(num_classes=4)],
    classification_train(),
]:
    found = gr.Market1501(people)
    dataset = gr.ImageList(found.paths, found.labels, transform=Compose(steps))
    assert not late_kernels(gr.DataLoader(dataset, 16, seed=0)), steps
loader = gr.DataLoader(Boxed(Compose(Mosaic(height=64, width=64), detection_train())), 4, seed=0)
assert run(None) == 0 and not late_kernels(loader)
"""


@pytest.mark.slow
def test_no_kernel_is_left_for_an_epoch(tmp_path):
    status, _, errors = run_script(tmp_path, SCRIPT)
    assert status == 0, errors


def test_no_code_of_the_users_runs_for_it(market):
    calls = []
    chain = gr.transforms.Compose(calls.append, gr.transforms.Resize(height=8, width=8))
    gr.DataLoader(gr.Market1501(market, transform=chain), 4)
    assert not calls
