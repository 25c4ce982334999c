"""From a request to its images, in memory alone, and within the service's limits."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from fc_tf.serve.settings import ServiceSettings

FIELD = "images"
MAX_BODIES = 8
"""The bodies that are held at once may add up to this many of the largest."""
STALL_SECONDS = 15
"""How long a client may pause while it sends a body."""
_USAGE = f"send one image as the body, or several as files in the multipart field '{FIELD}'"


class Upload(NamedTuple):
    name: str | None
    content: bytes


class Quota:
    """A count of what requests hold. Only the event loop's thread changes it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0

    def require(self, amount: int) -> None:
        if self.used + amount > self.limit:
            raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})

    def take(self, amount: int, until: ExitStack) -> None:
        self.require(amount)
        self.used += amount
        until.callback(self._release, amount)

    def _release(self, amount: int) -> None:
        self.used -= amount


class Uploads:
    def __init__(self, settings: ServiceSettings) -> None:
        self._max_megabytes = settings.max_megabytes
        self.images = Quota(settings.max_queue)
        self._bytes = Quota(MAX_BODIES * settings.max_megabytes * 10**6)

    @asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[list[Upload]]:
        """They count against the limits until the block ends."""
        # What the headers alone can refuse is refused before the body is sent.
        self._check_size(int(request.headers.get("content-length", 0)))
        self.images.require(1)
        with ExitStack() as held:
            uploads = await _parse(request, self._body(request, held), self.images.limit)
            if not uploads:
                raise HTTPException(400, f"there is no image; {_USAGE}")
            self.images.take(len(uploads), held)
            yield uploads

    async def _body(self, request: Request, held: ExitStack) -> AsyncGenerator[bytes, None]:
        """Bytes count as they come, so a slow client holds no more than it has sent."""
        chunks, size = request.stream(), 0
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), STALL_SECONDS):
                self._check_size(size := size + len(chunk))
                self._bytes.take(len(chunk), held)
                yield chunk
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the body stopped coming", {"Connection": "close"}) from None

    def _check_size(self, size: int) -> None:
        if size > self._max_megabytes * 10**6:
            limit = f"the limit of {self._max_megabytes} MB, which `max_megabytes` sets"
            raise HTTPException(413, f"the body is over {limit}")


class _InMemory(MultiPartParser):
    spool_max_size = 0  # Never. By default, a file of over a megabyte goes to the disk.


async def _parse(request: Request, body: AsyncGenerator[bytes, None], most: int) -> list[Upload]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        content = b"".join([chunk async for chunk in body])
        return [Upload(None, content)] if content else []
    try:
        form = await _InMemory(request.headers, body, max_files=most).parse()
    except MultiPartException as error:
        if error.message.startswith("Too many files"):
            limit = f"the limit of {most}, which `max_queue` sets"
            raise HTTPException(413, f"the images are over {limit}") from None
        raise HTTPException(400, f"{error.message.rstrip('.')}; {_USAGE}") from None
    files = [part for part in form.getlist(FIELD) if isinstance(part, UploadFile)]
    if len(files) < len(form.getlist(FIELD)):
        raise HTTPException(400, f"a part is text, as it has no file name; {_USAGE}")
    return [Upload(file.filename, await file.read()) for file in files]
