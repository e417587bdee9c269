"""Runs as one of two ranks, and prints the rows that each kind of loader gave it, as JSON."""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.modules["mxnet"] = None  # It would only take time to import.

import numpy as np
import torch

import gluon_reid as gr
from gluon_reid.torch import DataLoader

ROWS = 16


class Rows:
    """A sample is its index and a random number."""

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return np.array([index, np.random.randint(1 << 30)])


LOADERS = {
    "gluon_reid": lambda: gr.DataLoader(Rows(), 2, shuffle=True, arrays="torch"),
    "subclass": lambda: DataLoader(Rows(), 2, shuffle=True, num_workers=1),
    "batch sampler": lambda: DataLoader(
        Rows(), batch_sampler=gr.IdentitySampler(np.arange(ROWS) // 2, 1, 2), num_workers=1
    ),
    "sampler": lambda: torch.utils.data.DataLoader(Rows(), 2, sampler=gr.ShuffleSampler(ROWS)),
}
# The checkpoint from which two ranks resume a loader, and how many rows each had by then.
RESUMED = {
    "gluon_reid": ("epoch=0", 8),
    "subclass": ("step=6", 12),
    "batch sampler": ("step=6", 12),
}


def fit(loader, folder, checkpoint=None, every=6, **options):
    """The rows of two epochs, and those of the last validation. It saves `every` so many steps."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            trained.extend(batch.tolist())
            return self.layer(torch.ones(1)).sum()

        def validation_step(self, batch):
            validated.extend(batch[:, 0].tolist())

        def on_validation_start(self):
            validated.clear()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trained, validated = [], []
    saving = lightning.pytorch.callbacks.ModelCheckpoint
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        callbacks=[
            saving(folder, "{step}", save_top_k=-1, every_n_train_steps=every),
            saving(folder, "{epoch}", save_top_k=-1),
        ],
        **options,
    )
    in_order = gr.ShuffleSampler(5, shuffle=False)
    validation = gr.DataLoader(Rows(), 2, sampler=in_order, arrays="torch")
    trainer.fit(Model(), loader, validation, ckpt_path=checkpoint)
    return trained, validated


def with_lightning(name, folder):
    import lightning

    options = {"devices": 2, "strategy": "ddp"}
    lightning.seed_everything(0)
    trained, validated = fit(LOADERS[name](), folder / name, **options)
    result = {"trained": trained, "validated": validated}
    if name in RESUMED:
        saved = folder / name / f"{RESUMED[name][0]}.ckpt"
        result["resumed"], _ = fit(LOADERS[name](), folder / "again", saved, **options)
    return result


def with_accelerate(name, folder):
    import accelerate

    loader = accelerate.Accelerator(cpu=True).prepare(LOADERS[name]())
    return {"trained": [row for _ in range(2) for batch in loader for row in batch.tolist()]}


if __name__ == "__main__":
    run = {"lightning": with_lightning, "accelerate": with_accelerate}[sys.argv[1]]
    print(json.dumps({name: run(name, Path(sys.argv[2])) for name in LOADERS}), flush=True)
    torch.distributed.barrier()
    os._exit(0)  # Python's own clean-up would take a second.
