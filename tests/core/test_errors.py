import errno
import os
from contextlib import ExitStack, contextmanager, suppress

import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid.core.errors import Report
from gluon_reid.core.files import list_images
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.images.decoding import image_size


def test_a_note_keeps_its_first_place():
    report = Report()
    report.note("junk", "none.jpg", count=0)
    report.note("junk", "a.jpg")
    report.note("junk", "b.jpg", count=2)
    assert (report.counts, report.first_noted) == ({"junk": 3}, {"junk": "a.jpg"})


@contextmanager
def no_descriptors():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, limits[1]))
        with suppress(OSError):
            while True:
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


@pytest.mark.posix
@pytest.mark.parametrize(
    "read", [gr.read_image, image_size, MappedFile, lambda path: list_images(path.parent)]
)
def test_no_file_is_blamed_for_a_lack_of_descriptors(tmp_path, read):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with pytest.raises(OSError, match="Too many open files"), no_descriptors():
        read(tmp_path / "a.png")


def test_no_image_is_blamed_for_a_lack_of_memory(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise MemoryError

    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "open", refuse)
    with pytest.raises(MemoryError):
        gr.read_image(tmp_path / "a.png")


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
def test_a_loader_skips_no_sample_for_what_the_machine_lacks(error):
    class Numbers(gr.Dataset):
        def __len__(self):
            return 4

        def load(self, index):
            if index == 1:
                raise error
            return index

    with gr.DataLoader(Numbers(), 2, max_corrupt=3) as loader, pytest.raises(type(error)):
        list(loader)
