"""What type checkers make of the loader. Lines that end in a comment must be errors."""

import re
from pathlib import Path

import pytest

PROGRAM = """
import gluon_reid as gr

people = gr.Market1501("market")
gr.DataLoader(people, 4, arrays="pytorch")  # wrong
gr.DataLoader(42)  # wrong
gr.DataLoader(people, 4, num_worker=2)  # wrong
for batch in gr.DataLoader(people, 4, shuffle=True, arrays="torch"):
    batch.image.cuda()
    batch.lable  # wrong
for count in gr.DataLoader([1, 2], 2, batchify_fn=len):
    count.shape  # wrong
for shards in gr.DataLoader(people, 4, contexts=["cpu(0)", "cpu(1)"]):
    shards[0].image


class Own:
    def __getitem__(self, index):
        return {"pixels": index}


for own in gr.DataLoader(Own(), 4):
    own["pixels"]
"""


@pytest.mark.slow
def test_mypy_finds_the_wrong_lines_and_no_others(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(__file__).parents[2])
    (tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = mypy.run([str(tmp_path / "program.py"), "--allow-untyped-defs"])
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", report))) == wrong, report
