"""Type checkers flag a user's mistakes, and nothing else."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PROGRAM = """
import numpy as np
import gluon_reid as gr

train = gr.Market1501("market", "train", gr.transforms.reid_train())
label: int = train[0].label
print(train.pids, train.take(5).pids, train.take(5)[0].camera)
print(gr.CocoDetection("a.json", "images", masks=True)[0].masks)
print(gr.YoloDetection("set", keypoints=True)[0].keypoints)
print(gr.open_reid("photos")[0].camera)
for batch in gr.DataLoader(train, 8, shuffle=True, arrays="torch"):
    batch.image.cuda()
    print(batch.lable)  # wrong
for count in gr.DataLoader([1, 2], 2, batchify_fn=len):
    print(count.shape)  # wrong
for shards in gr.DataLoader(train, 4, contexts=["cpu(0)", "cpu(1)"]):
    print(shards[0].image)


class Own:
    def __getitem__(self, index):
        return {"pixels": index}


for own in gr.DataLoader(Own(), 4):
    print(own["pixels"])


class Squares(gr.Dataset[gr.LabelledSample]):
    def __len__(self) -> int:
        return 3

    def load(self, index: int) -> gr.LabelledSample:
        return gr.LabelledSample(np.zeros((8, 8, 3), np.uint8), index)


print(Squares().take(2)[0].label)

print(train[0].lable)  # wrong
print(train.take(5)[0].lable)  # wrong
print(Squares()[0].boxes)  # wrong
print(train.pidz)  # wrong
print(gr.CocoDetection("a.json", "images")[0].masks)  # wrong
gr.DataLoader(train, 8, arrays="pytorch")  # wrong
gr.DataLoader(42)  # wrong
gr.DataLoader(train, 4, num_worker=2)  # wrong
gr.transforms.Resize((256, 128))  # wrong
train.transform = gr.transforms.reid_test()  # wrong
"""
WRONG = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}

pytestmark = pytest.mark.slow


def check(folder, checker, *options):
    pytest.importorskip(checker)
    (folder / "program.py").write_text(PROGRAM)
    paths = {"MYPYPATH": str(ROOT), "PYTHONPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", checker, *options, "program.py"]
    return subprocess.run(command, cwd=folder, env=os.environ | paths, capture_output=True).stdout


def test_mypy(tmp_path):
    printed = check(tmp_path, "mypy", "--follow-imports=silent").decode()
    flagged = set(map(int, re.findall(r"(?m)^program\.py:(\d+): error", printed)))
    assert flagged == WRONG, printed


def test_pyright(tmp_path):
    printed = check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable)
    errors = [e for e in json.loads(printed)["generalDiagnostics"] if e["severity"] == "error"]
    assert {error["range"]["start"]["line"] + 1 for error in errors} == WRONG, errors
