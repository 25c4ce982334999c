"""Runs the service under uvicorn, until a signal stops it."""

import importlib.util
import logging
import socket
from contextlib import suppress
from typing import Any

from fc_tf.model.model import Model
from fc_tf.serve.settings import ServiceSettings
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.settings import build, declared

log = logging.getLogger(__name__)

DRAIN_SECONDS = 80
"""How long requests have to finish after a signal. systemd waits for 90."""
_EXTRA = "fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn"


def serve(model: Model, **keywords: Any) -> None:
    """Takes the names in `ServiceSettings`. It listens only once it can answer."""
    for name in keywords.keys() - declared(ServiceSettings):
        raise unknown("keyword", name, declared(ServiceSettings))
    settings = build(ServiceSettings, {k: v for k, v in keywords.items() if v is not None})
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise UserError(f"the service needs {missing[0]}; pip install 'fc_tf[serve]'")
    import uvicorn
    from threadpoolctl import threadpool_limits

    from fc_tf.serve.app import create_app
    from fc_tf.serve.review import review_router

    model.require_head()
    token = settings.read_token()
    _listen(settings.host, settings.port).close()
    page = None
    if settings.images:
        page = review_router(model, settings.images, settings.labels, settings.out)
    config = uvicorn.Config(
        create_app(model, settings, token, page),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    with (
        _listen(settings.host, settings.port) as listener,
        # After the head's small products, BLAS's threads would spin on the network's cores.
        threadpool_limits(None if page else 1, "blas"),
        # uvicorn raises the signal again once it has drained, but that is how a service ends.
        suppress(KeyboardInterrupt),
    ):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        log.info("Serving at %s/%s; Ctrl+C stops it", address, "" if page else "docs")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise UserError(f"cannot listen on `host={host}` `port={port}`: {reason}") from None
    # asyncio sets it only on sockets of its own making. Without it, each answer is 40 ms late.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
