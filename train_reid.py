"""Train a re-ID model and score it. With no arguments, run a short demo on synthetic data.

    python train_reid.py --data ~/data/market1501 [--config resnet50] [train.epochs=5 ...]

Installed, this very file is `gluon-reid train`. Copy it as the start of your own script.
"""

import argparse
import sys

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.training.arguments import add_arguments, read_arguments

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    config, folder = read_arguments(args)
    gr.use_threads(config.threads)  # before the first name that imports a framework

    with gr.Run(config, folder, resume=args.resume, overwrite=args.overwrite) as job:
        contexts = job.contexts  # MXNet's or PyTorch's: all the rest follows them
        height, width = config.model.height, config.model.width
        splits = gr.open_splits(
            config.data,
            train_transform=transforms.reid_train(
                height=height, width=width, **vars(config.augment)
            ),
            test_transform=transforms.reid_test(height=height, width=width),
            synthetic_root=job.synthetic_root,
            trained_on=job.trained_on,
        )
        job.say(splits)

        train = splits.train
        sampler = gr.IdentitySampler(
            train.pids,
            identities=min(config.train.identities, train.num_classes),
            instances=config.train.instances,
            seed=config.seed,
            rank=job.cluster.rank,
            world_size=job.cluster.size,
        )
        loader = gr.DataLoader(
            train,
            batch_sampler=sampler,
            num_workers=config.workers,
            contexts=contexts,
            arrays=job.framework,
        )

        model = gr.build_model(
            job.config.model, train.num_classes, contexts, config.seed, pretrained=not job.resuming
        )
        trainer = gr.Trainer(model, config, steps_per_epoch=len(loader), cluster=job.cluster)
        scorer = gr.Scorer(
            model.network,
            splits.query,
            splits.gallery,
            contexts,
            config.evaluate,
            closed_set=splits.closed_set,
        )

        job.begin(trainer, loader, scorer)
        for shards in job.batches():  # one on each context, copied there ahead of the step
            images, labels, _cameras = zip(*shards, strict=True)
            job.record(trainer.step(images, labels))
        job.finish()
    return 0


if __name__ == "__main__":
    from gluon_reid.cli.main import Parser, run_command

    parser = Parser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    sys.exit(run_command(run, parser.parse_intermixed_args()))
