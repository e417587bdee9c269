"""Lightning, Accelerate, Hugging Face's Trainer and torchdata, with our loaders and samplers."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr

torch = pytest.importorskip("torch")
ranks = pytest.importorskip("tests.torch.ranks")


def on_two_ranks(framework, folder):
    # The store is made here, on the loopback only: that of rank 0 would listen everywhere.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    env = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    env |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": "0"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.torch.ranks", framework, folder],
            cwd=Path(__file__).parents[2],
            env=env | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        return [json.loads(each.communicate(timeout=240)[0].splitlines()[-1]) for each in processes]
    finally:
        del store
        for each in processes:
            each.kill()


@pytest.mark.distributed
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_two_ranks_share_each_epoch(framework, tmp_path):
    if not find_spec(framework):  # Importing it here too would take seconds.
        pytest.skip(f"needs {framework}")
    first, second = on_two_ranks(framework, tmp_path)
    for name in ranks.LOADERS:
        rows = np.array([first[name]["trained"], second[name]["trained"]])[..., 0]
        epochs = np.split(rows, 2, axis=1)
        assert [sorted(epoch.flat) for epoch in epochs] == [list(range(ranks.ROWS))] * 2, name
        assert (epochs[0] != epochs[1]).any(), name
        if framework == "lightning":
            assert sorted(first[name]["validated"] + second[name]["validated"]) == [0, 1, 2, 3, 4]
            for rank in (first, second) if name in ranks.RESUMED else ():
                assert rank[name]["resumed"] == rank[name]["trained"][ranks.RESUMED[name][1] :], (
                    name
                )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["gluon_reid", "own sampler", "subclass", "batch sampler"])
def test_lightning_resumes_exactly(name, tmp_path):
    pytest.importorskip("lightning")
    make = ranks.LOADERS.get(name) or with_a_random_sampler
    unbroken, _ = ranks.fit(make(), tmp_path, every=1)
    for checkpoint, steps in {"step=3": 3, "step=8": 8, "epoch=0": 8, "step=11": 11}.items():
        resumed, _ = ranks.fit(make(), tmp_path / checkpoint, tmp_path / f"{checkpoint}.ckpt")
        assert resumed == unbroken[2 * steps :], checkpoint


def with_a_random_sampler():
    sampler = torch.utils.data.RandomSampler(range(ranks.ROWS))
    return gr.DataLoader(ranks.Rows(), 2, sampler=sampler, arrays="torch")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["gluon_reid", "subclass"])
def test_lightning_goes_on_after_a_shortened_epoch_or_with_other_data(name, tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    make, saved = ranks.LOADERS[name], tmp_path / "epoch=0.ckpt"
    unbroken, _ = ranks.fit(make(), tmp_path, limit_train_batches=3)
    assert ranks.fit(make(), tmp_path / "same", saved, limit_train_batches=3)[0] == unbroken[6:]
    monkeypatch.setattr(ranks, "ROWS", 6)
    assert sorted(row for row, _ in ranks.fit(make(), tmp_path / "other", saved)[0]) == [*range(6)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize(
    "sampling",
    [
        lambda: {"batch_size": 4, "sampler": gr.ShuffleSampler(16)},
        lambda: {"batch_sampler": gr.IdentitySampler(np.arange(16) % 4, 2, 2)},
    ],
    ids=["sampler", "batch sampler"],
)
def test_torchdata_resumes_our_samplers(sampling, num_workers):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (kind(range(16), num_workers=num_workers, **sampling()) for _ in range(2))
    list(first)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert torch.equal(torch.cat([*batches, *first]), torch.cat([*second, *second]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_hugging_faces_trainer_trains_and_resumes_on_our_loader(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(torch.nn.Linear):
        def forward(self, row):
            seen.extend(row.tolist())
            return {"loss": super().forward(torch.ones(1)).sum()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            loader = ranks.DataLoader(self.train_dataset, 4, sampler=gr.ShuffleSampler(16))
            return self.accelerator.prepare(loader)

    def train(checkpoint=None):
        options = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_steps": 5}
        arguments = transformers.TrainingArguments(str(tmp_path), num_train_epochs=2, **options)
        rows = [{"row": row} for row in range(16)]
        Trainer(Model(1, 1), arguments, train_dataset=rows).train(checkpoint)

    seen = []
    train()
    assert sorted(seen[:16]) == sorted(seen[16:]) == list(range(16)) and seen[:16] != seen[16:]
    train(str(tmp_path / "checkpoint-5"))
    assert seen[32:] == seen[20:32]
