"""Connecting to a Ray cluster, or starting one that stays on this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from unittest import mock
from urllib.parse import urlsplit

from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.public import public
from gluon_reid.core.threads import available_cores

_NO_USAGE_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}
# Despite its name, this works on Linux too. Without it, Ray replaces 127.0.0.1 with the machine's
# own address and listens on every interface.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CONNECT_SECONDS = 10


@public()
@contextmanager
def ray_session(address: str | None = None) -> Iterator[ModuleType]:
    """Yield the `ray` module, connected to `address`, or else to a new local Ray.

    A local Ray listens on 127.0.0.1 only, has no dashboard and collects no usage statistics. It
    stops on leaving. If the program has already connected to Ray, that is used and left running.

    Args:
        address: "auto", or the cluster's HOST:PORT.

    Example::

        with ray_session():
            print(to_ray("train.arrow").count())
    """
    ray = import_extra("ray")
    import_extra("ray.data")
    local = address in (None, "local")
    if ray.is_initialized():
        if not local:
            raise DataError(f"{address}: this program is connected to Ray already; leave it out")
        yield ray
        return
    with mock.patch.dict(os.environ, _NO_USAGE_STATISTICS | (_LOOPBACK_ONLY if local else {})):
        try:
            if local:
                _start_local(ray)
            else:
                _connect(ray, str(address))
            logging.getLogger("ray.data").setLevel(logging.WARNING)
            yield ray
        finally:
            ray.shutdown()


def _connect(ray: ModuleType, address: str) -> None:
    remedy = "on a machine of the cluster, give auto, or the HOST:PORT that `ray start` printed"
    if "://" in address:
        raise DataError(f"{address}: Ray Data does not work through Ray's client; {remedy}")
    try:
        if address != "auto":  # Ray would go on trying a mistyped address for minutes.
            url = urlsplit(f"//{address}")
            if not (url.hostname and url.port):
                raise ValueError("expected HOST:PORT")
            socket.create_connection((url.hostname, url.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level="warning")
    except (OSError, ValueError) as error:
        raise DataError(f"{address}: cannot connect to Ray ({error}); {remedy}") from error


def _start_local(ray: ModuleType) -> None:
    with (
        # This process read the variable when it imported Ray.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # With the dashboard and the statistics both off, Ray still starts the dashboard's process,
        # which asks the cloud's metadata address where it is running. No option turns that off.
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        ray.init(
            "local",
            num_cpus=available_cores(),
            include_dashboard=False,
            logging_level="warning",
            _node_ip_address="127.0.0.1",
        )
