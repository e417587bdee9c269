"""Describes what gluon_reid offers. Run on a release, it writes what that release's manual shows.

python tests/released/surface.py RELEASE_CHECKOUT FOLDER
"""

import argparse
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import gluon_reid as gr

# Besides the top level: the paths that the manual, the examples and train_reid.py import from.
PATHS = {
    "gluon_reid.backend": ["import_gluoncv", "parse_contexts"],
    "gluon_reid.cli.main": ["main", "run_command", "Parser"],
    "gluon_reid.formats.reid": ["LAYOUTS"],
    "gluon_reid.images.drawing": ["Tile", "contact_sheet"],
    "gluon_reid.metrics": ["Scores", "Calibration", "Reranked"],
    "gluon_reid.packing": ["pack_together", "pack_splits", "open_packed_reid", "is_pack"],
    "gluon_reid.training.arguments": ["add_arguments", "read_arguments"],
}


def parameters(function):
    """Each parameter's name, kind and default, where that is a plain value."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, int | float | str | tuple | None) else "given"

    return [f"{each.name} {each.kind.name} {default(each.default)}" for each in found]


def names():
    """The parameters of every public function, class and method, by dotted name."""
    facades = (gr, gr.batchify, gr.transforms, gr.caffe)
    surface = {}
    for module, members in {**{each.__name__: each.__all__ for each in facades}, **PATHS}.items():
        for name in members:
            value = getattr(importlib.import_module(module), name)
            surface[f"{module}:{name}"] = parameters(value)
            bases = value.__mro__ if isinstance(value, type) else ()
            for base in (each for each in bases if each.__module__.startswith("gluon_reid")):
                for member in (each for each in vars(base) if each[0] != "_"):
                    surface[f"{module}:{name}.{member}"] = parameters(getattr(value, member, None))
    return surface


def flags(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"gluon_reid.cli.{command}").add_arguments(parser)
    return sorted(parser._option_string_actions)


def config_keys():
    return sorted(importlib.import_module("gluon_reid.training.config_files").KEYS)


def shown_in(checkout):
    """The words in a release's examples, and in the code of its manual."""
    pages = [checkout / "README.md", *checkout.glob("docs/*.md")]
    text = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    code = re.findall(r"(?s)```.*?```|`[^`]+`", text)
    code += [
        file.read_text() for file in (checkout / "train_reid.py", *checkout.glob("examples/*.py"))
    ]
    return set(re.findall(r"\.?\w+", " ".join(code)))


def is_shown(name, words):
    """A member counts where it follows a dot, as bare words such as "place" mean anything."""
    top, dot, member = name.partition(":")[2].partition(".")
    return not words.isdisjoint({top, f".{top}"}) and (not member or dot + member in words)


if __name__ == "__main__":
    shown = shown_in(Path(sys.argv[1]))
    kept = {name: value for name, value in names().items() if is_shown(name, shown)}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in kept.items())
    commands = importlib.import_module("gluon_reid.cli.main").COMMANDS
    rest = json.dumps({"flags": {each: flags(each) for each in commands}, "keys": config_keys()})
    file = Path(sys.argv[2], f"{gr.__version__}.json")
    file.write_text(f'{{"names": {{\n{lines}\n}},\n{rest[1:]}\n')
