"""Files on slow storage are read ahead, many at once, and give the same batches and errors."""

import os
import shutil
import threading

import pytest

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.loader import read_ahead
from tests.loader.helpers import INLINE, THREADS, contents, eventually, every_kind

RESIZE = transforms.Resize(height=16, width=8)


@pytest.fixture
def slow(monkeypatch):
    """Every read counts as too slow, so all but the first go through the threads."""
    monkeypatch.setattr(read_ahead, "_QUICK_SECONDS", -1)


@pytest.fixture
def opened(monkeypatch):
    """The paths that the reading threads open, in this process."""
    paths, real = [], os.open

    def spy(path, *arguments, **options):
        if threading.current_thread().name == "gluon_reid reader":
            paths.append(path)
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", spy)
    return paths


class Lazy(gr.Dataset):
    def __init__(self, files):
        super().__init__(RESIZE)
        self.files = files

    def __len__(self):
        return len(self.files)

    def load(self, index):
        return gr.LazyImage(self.files[index]), index


@every_kind
def test_the_batches_are_the_same(train, kind, request):
    def epoch(dataset, **kind):
        sampler = gr.IdentitySampler(train.pids, 2, 8)  # which repeats images in a batch
        with gr.DataLoader(dataset, batch_sampler=sampler, **kind) as loader:
            return contents([*loader, *loader])

    datasets = train, Lazy(list(train.paths))
    expected = list(map(epoch, datasets))
    request.getfixturevalue("slow")
    assert [epoch(dataset, **kind) for dataset in datasets] == expected


@pytest.mark.usefixtures("slow")
def test_a_batchs_files_are_opened_at_once(train, monkeypatch):
    together, met, real = threading.Barrier(8, timeout=30), [], os.open

    def waiting(path, *arguments, **options):
        if threading.current_thread().name == "gluon_reid reader":
            met.append(together.wait())
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", waiting)
    list(gr.DataLoader(Lazy(list(train.paths)[:16]), 8))
    assert sorted(met) == list(range(8))


@pytest.mark.usefixtures("slow")
def test_later_batches_are_read_while_one_is_made(market, opened):
    def wait_for_the_next_batch(sample):
        if len(seen) == 24:
            seen.append(eventually(lambda: people.paths[31] in opened))
        seen.append(None)
        return sample

    chain = transforms.Compose(RESIZE, wait_for_the_next_batch)
    seen, people = [], gr.Market1501(market, transform=chain)
    list(gr.DataLoader(people, 4, num_workers=1, thread_pool=True))
    assert seen[24] is True


@pytest.mark.parametrize(("count", "seconds"), [(64, 0.002), (64, 0.02), (1, 0.01)])
def test_a_quick_disk_is_left_alone_even_beside_a_busy_thread(count, seconds):
    reader = read_ahead.ReadAhead([])
    for _ in range(1000):
        reader.record(count, seconds)
    assert not reader.is_slow
    reader.record(64, 64 * 0.005)
    assert reader.is_slow


@pytest.mark.usefixtures("slow")
def test_a_batch_holds_a_bounded_number_of_bytes(train, monkeypatch):
    expected, sizes, real = contents(gr.DataLoader(train, 24, seed=0)), [], os.read
    limit = 5 * os.path.getsize(train.paths[0])
    monkeypatch.setattr(read_ahead, "BATCH_BYTES", limit)
    monkeypatch.setattr(os, "read", lambda file, size: sizes.append(size - 1) or real(file, size))
    assert contents(gr.DataLoader(train, 24, seed=0)) == expected
    assert 0 < sum(sizes) <= limit


@pytest.mark.usefixtures("slow")
@pytest.mark.parametrize("kind", [INLINE, THREADS], ids=["inline", "threads"])
@pytest.mark.parametrize("spoil", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_bad_file_is_named(market, tmp_path, kind, spoil):
    people = gr.Market1501(shutil.copytree(market, tmp_path / "copy"), transform=RESIZE)
    spoil(people.paths[42])
    with pytest.raises(gr.DataError, match=f"sample 42.*{os.path.basename(people.paths[42])}"):
        list(gr.DataLoader(people, 4, **kind))
