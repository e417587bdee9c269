"""`gluon-reid warm`: compile the loader's kernels now, as when building a container image."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Set NUMBA_CACHE_DIR, now and later, to a folder that training can write to."


def run(args: argparse.Namespace) -> int:
    from gluon_reid.loader.warm_up import warm_up_everything

    warm_up_everything()
    print("The kernels are compiled for this kind of CPU.")
    return 0
