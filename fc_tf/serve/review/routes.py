"""The page's routes. An image is asked for by its digest, so no route takes a path."""

import asyncio
import itertools
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from fc_tf.model import storage
from fc_tf.model.model import Model
from fc_tf.serve.review import views
from fc_tf.serve.review.library import Item
from fc_tf.serve.review.session import Answer, Conflict, Session
from fc_tf.serve.review.sheet import GRID, USER
from fc_tf.serve.review.views import Json
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.files import AnyPath, local_path
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.outputs import Output
from fc_tf.utils.text import printable

_STATIC = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'", "Cache-Control": "no-cache"}
_PICTURE_HEADERS = {"Cache-Control": "private, max-age=3600"}


class Posted(BaseModel):
    image: str
    label: str
    was: str = ""
    model_said: str = ""
    chosen_by: Literal["model", "random", "grid", "user"] = "user"


def review_router(
    model: Model, images: AnyPath, labels: AnyPath = "", out: AnyPath = ""
) -> APIRouter:
    """The page at `/`, and its routes under `/review`. Bad arguments are refused here.

    Args:
        model: What every update starts from.
        images: The folder of images to label.
        labels: The sheet to continue or to start; by default `<images' name>_labels.csv`.
        out: Where the page saves the model; by default `reviewed`. It gains a number if a model
            is there already.
    """
    model.require_head()
    session, saving = Session(model, images, labels), threading.Lock()
    choose_output = partial(_output, out or "reviewed", [images, session.sheet.file])
    choose_output()
    output = cache(choose_output)  # The first save chooses, and later ones replace it.

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        session.learner.start()
        yield
        await asyncio.to_thread(session.learner.stop)

    router = APIRouter(
        lifespan=lifespan, dependencies=[Depends(_in_one_line)], include_in_schema=False
    )

    def item_of(image: str) -> Item:
        with suppress(KeyError, ValueError):
            if (item := session.library[int(image, 16)]).name:
                return item
        raise HTTPException(404, "that image is not among those read so far")

    @router.get("/")
    def page() -> Response:
        return static("index.html")

    @router.get("/review/static/{name}")
    def static(name: str) -> Response:
        if name not in _STATIC:
            raise HTTPException(404)
        return FileResponse(_STATIC[name], headers=_PAGE_HEADERS)

    @router.get("/review/status")
    def status() -> Json:
        return views.status(session)

    @router.post("/review/next")
    def next_card(
        tab: Annotated[str, Body(max_length=64)], showing: Annotated[str, Body()] = ""
    ) -> Json | None:
        question = session.next_question(tab, item_of(showing).digest if showing else None)
        return views.question(session, *question) if question else None

    @router.post("/review/sure")
    def sure(
        count: Annotated[int, Body(ge=1, le=100)], set_aside: Annotated[list[str], Body()]
    ) -> list[Json]:
        items = session.sure(count, [item_of(image).digest for image in set_aside])
        return views.cards(session, items, GRID)

    @router.post("/review/labels")
    def record(posted: list[Posted]) -> Json:
        session.record(
            [Answer(item_of(one.image), **one.model_dump(exclude={"image"})) for one in posted]
        )
        return views.status(session)

    @router.get("/review/images")
    def found(text: str = "") -> list[Json]:
        return views.found(session, text)

    @router.get("/review/images/{image}")
    def card(image: str) -> Json:
        return views.question(session, item_of(image), USER)

    @router.get("/review/images/{image}/heat")
    def heat(image: str, label: str) -> Response:
        return Response(views.heat_map(session, item_of(image), label), media_type="image/jpeg")

    @router.get("/review/images/{image}/{size}")
    def picture(image: str, size: Literal["picture", "thumbnail"]) -> Response:
        content = views.picture(session, item_of(image), views.SIDES[size])
        return Response(content, media_type="image/jpeg", headers=_PICTURE_HEADERS)

    @router.post("/review/save")
    def save() -> Json:
        with saving, isolated_state(progress=False):
            session.labelled()
            is_partial, snapshot = session.library.unread > 0, session.learner.caught_up()
            storage.save(snapshot.model, output())
        return {
            "out": printable(output().name),
            "labels": sum(row.meaning is not None for row in snapshot.labelled.values()),
            "is_partial": is_partial,
            "lost_threshold": model.threshold is not None and snapshot.model.threshold is None,
        }

    return router


async def _in_one_line() -> AsyncIterator[None]:
    try:
        yield
    except UserError as error:
        code = 409 if isinstance(error, Conflict) else 400
        raise HTTPException(code, printable(str(error))) from None
    except (RunFailed, OSError) as error:
        raise HTTPException(500, printable(str(error))) from None


def _output(out: AnyPath, inputs: list[AnyPath]) -> Output:
    """A restart must neither be refused, nor replace the model that was saved before it."""
    name, numbers = os.fspath(out), itertools.count(2)
    while storage.is_model(local_path(name, "out")):
        name = f"{os.path.normpath(out)}_{next(numbers)}"
    return Output.model_folder(name, overwrite=True, inputs=inputs)
