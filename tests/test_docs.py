"""Runs the manual's examples: each page's Python blocks in order, in an empty folder."""

import ast
import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

import gluon_reid as gr

ROOT = Path(__file__).parents[1]
TOP_PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES = [*TOP_PAGES, *sorted((ROOT / "docs").glob("*.md"))]
INDEX = ROOT / "docs/api.md"
LIBRARIES = r"(?:from|import) (lightning|torchvision|timm|albumentations|torchdata)"
WITHOUT_EXAMPLE = (
    *("DataError", "DataWarning", "WorkerError", "WorkerTimeout"),
    *("Scores", "Calibration", "Reranked", "RandomSource"),  # only ever handed to the user
)
NEED_MXNET = (*("split_and_load", "to_context", "parse_contexts", "import_gluoncv"),)


def python_blocks(page):
    return list(
        re.finditer(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    )


def with_its_needs(page, blocks, name):
    code = "".join(block[1] for block in blocks)
    needs = {
        "mxnet": r"mxnet|asnumpy|gluoncv|gr\.Trainer|gr\.load_model",
        "torch": r"import torch|gluon_reid\.torch",
    }
    marks = [getattr(pytest.mark, need) for need, sign in needs.items() if re.search(sign, code)]
    return pytest.param(page, blocks, marks=marks, id=name)


def examples():
    readme, *others = PAGES
    for number, block in enumerate(python_blocks(readme), 1):  # each start stands alone
        yield with_its_needs(readme, [block], f"{readme.name}-{number}")
    for page in others:
        if blocks := python_blocks(page):
            yield with_its_needs(page, blocks, page.name)


@pytest.mark.parametrize(("page", "blocks"), list(examples()))
def test_examples_run(page, blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for library in re.findall(LIBRARIES, "".join(block[1] for block in blocks)):
        pytest.importorskip(library)
    for block in blocks:
        lines_before = "\n" * block.string.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("module", ["batchify", "transforms"])
def test_docstring_examples(module):
    test = doctest.DocTestParser().get_doctest(getattr(gr, module).__doc__, {}, module, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted and not result.failed


def public_objects():
    """What the index lists, less constants, errors and the tuples that only name fields."""
    text = INDEX.read_text("utf-8")
    for module, section in re.findall(r"^In `([\w.]+)`(.*?)(?=^## )", text, re.DOTALL | re.M):
        for name in re.findall(r"`(\w+)`", section):
            if name not in WITHOUT_EXAMPLE and not re.search(r"^[A-Z_]+$|\w(Sample|Batch)$", name):
                marks = [pytest.mark.mxnet] if name in NEED_MXNET else []
                marks += [pytest.mark.torch] if module.endswith("torch") else []
                yield pytest.param(module, name, id=name, marks=marks)


@pytest.mark.parametrize(("module", "name"), list(public_objects()))
def test_public_names_have_an_example_that_runs(module, name, tmp_path, monkeypatch):
    thing = getattr(import_module(module), name)
    assert re.search(">>>|Example", thing.__doc__)
    if ">>>" in thing.__doc__:
        monkeypatch.chdir(tmp_path)
        namespace = dict(vars(import_module(thing.__module__)))
        exec(python_blocks(INDEX)[0][1], namespace)
        test = doctest.DocTestParser().get_doctest(thing.__doc__, namespace, name, None, 0)
        assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text("utf-8")] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    names = [*gr.__all__, *gr.batchify.__all__, *gr.transforms.__all__]
    assert [name for name in names if not re.search(rf"`(\w+\.)?{name}\b", reference)] == []


def test_the_errors_page_quotes_our_messages():
    section = (ROOT / "docs/errors.md").read_text("utf-8").split("\n## ")[1]
    quoted = re.findall(r"^\| `([^`]+)`", section, re.MULTILINE)
    strings = "\n".join(
        node.value
        for file in (ROOT / "gluon_reid").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert quoted and [message for message in quoted if message not in strings] == []
