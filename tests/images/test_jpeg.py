import re

import numpy as np
import pytest

from gluon_reid import DataError
from gluon_reid.images import decode_image
from tests.images.helpers import InMemory, encode, noise, patches_of, portable

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = encode(noise(128, 64))
RESTARTS = encode(noise(128, 64), restart_marker_blocks=1)
MARKERS = [match.start() for match in re.finditer(rb"\xff[\xd0-\xd7]", RESTARTS)]


def with_slack(data):
    """Ten spare bytes before the first restart marker, of which libjpeg complains first."""
    return data[: MARKERS[0]] + b"\x55" * 10 + data[MARKERS[0] :]


def refused_everywhere(data):
    store, corner = InMemory([data]), [(0, 0, 8, 8, 1, 1)]
    with pytest.raises(DataError, match="damaged"):
        decode_image(data)
    with pytest.raises(DataError, match=r"0\.jpg: .*damaged"):
        patches_of(store, corner)
    with portable(), pytest.raises(DataError, match=r"0\.jpg: .*damaged"):
        patches_of(store, corner)


@pytest.mark.parametrize("start", range(1000, 3400, 300))
@pytest.mark.parametrize("length", [512, 2048])
@pytest.mark.parametrize("filling", [b"\0", b"\x55", b""])
def test_a_hole_among_restart_markers_is_an_error(start, length, filling):
    data = RESTARTS[:start] + filling * length + RESTARTS[start + length :]
    refused_everywhere(data)
    refused_everywhere(with_slack(data))


def test_eight_lost_intervals_are_missed_though_the_numbers_go_on():
    refused_everywhere(with_slack(RESTARTS[: MARKERS[3]] + RESTARTS[MARKERS[11] :]))


@pytest.mark.parametrize("start", [1000, 2000, len(PLAIN) - 2050])
def test_a_hole_of_zeros_needs_no_restart_markers_to_be_an_error(start):
    refused_everywhere(PLAIN[:start] + bytes(2048) + PLAIN[start + 2048 :])


@pytest.mark.parametrize(
    "data",
    [
        with_slack(RESTARTS),
        RESTARTS[:-2] + b"\x55" * 12 + RESTARTS[-2:],
        RESTARTS[:-2] + bytes(3000) + RESTARTS[-2:],
        with_slack(RESTARTS) + bytes(3000) + RESTARTS,
    ],
    ids=["slack", "slack at the end", "padding", "slack and a second picture"],
)
def test_what_cameras_leave_between_the_pixels_is_harmless(data):
    assert np.array_equal(decode_image(data), decode_image(RESTARTS))
    need = [(30, 20, 90, 60, 5, 5)]
    (found,), (expected,) = (patches_of(InMemory([each]), need) for each in (data, RESTARTS))
    assert np.array_equal(found[0], expected[0]) and found[1:] == expected[1:] == (28, 20, 4)


def test_many_spare_bytes_are_harmless_only_after_the_end_marker():
    refused_everywhere(PLAIN[:-2] + b"\x55" * 200 + PLAIN[-2:])
    trailer = noise(40, 40).tobytes() + b"SEFT"  # as phones append depth maps and videos
    assert np.array_equal(decode_image(PLAIN + trailer), decode_image(PLAIN))
