"""The routes, and what OpenAPI says of them."""

import asyncio
import json
import logging
from typing import Any

import prometheus_client
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

import fc_tf
from fc_tf.model.model import Model
from fc_tf.serve.guard import Guard
from fc_tf.serve.metrics import Meter, Metrics
from fc_tf.serve.predictor import Predictor
from fc_tf.serve.settings import ServiceSettings
from fc_tf.serve.uploads import FIELD, Uploads
from fc_tf.utils.text import first_line

log = logging.getLogger(__name__)

MAX_PAGE_BYTES = 10**6
"""The review page sends labels, and no images."""


class Answer(BaseModel):
    path: str | None = Field(description="The file's name, if it came in a multipart body.")
    label: str | int | float
    probability: float
    second_label: str | int | float
    second_probability: float
    unfamiliarity: float = Field(description="From 0 to 1; higher is stranger.")
    unfamiliar: bool = Field(description="Whether the image seems to show none of the classes.")
    accepted: bool | None = Field(None, description="Only from a model that `check` wrote.")
    warnings: list[str] = Field([], description="Only if decoding dropped or guessed something.")


class Unreadable(BaseModel):
    path: str | None
    error: str


class Predictions(BaseModel):
    predictions: list[Answer | Unreadable] = Field(description="One for each image, in order.")


_IMAGE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {FIELD: {"type": "array", "items": _IMAGE}}}
_BODIES = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _IMAGE}}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Predictions},
    400: {"description": "The body holds no image."},
    401: {"description": "The service has a token: send it as `Authorization: Bearer TOKEN`."},
    413: {"description": "Too many bytes, images or pixels."},
    503: {"description": "The queue is full: try again."},
}


def create_app(
    model: Model, settings: ServiceSettings, token: str = "", page: APIRouter | None = None
) -> FastAPI:
    """The service, ready to answer. `page` is the review page's routes."""
    metrics, uploads = Metrics(), Uploads(settings)
    metrics.queued.set_function(lambda: uploads.images.used)
    predictor = Predictor(model, metrics)
    app = FastAPIOffline(title="fc_tf", version=fc_tf.__version__, redoc_url=None)
    app.add_middleware(Guard, token)
    app.add_middleware(Meter, metrics)

    @app.post("/predict", responses=_RESPONSES, openapi_extra={"requestBody": {"content": _BODIES}})
    async def predict(request: Request) -> Response:
        """Labels one encoded image as the body, or several as the multipart field `images`."""
        async with uploads.of(request) as images:
            try:
                answers = await asyncio.gather(*(predictor.predict(one.content) for one in images))
            except Exception as error:
                log.warning("the model failed: %s", first_line(repr(error)))
                raise HTTPException(500, "the model failed; the service's log says why") from None
        for answer in answers:
            metrics.count(answer)
        rows = [{"path": one.name} | answer for one, answer in zip(images, answers, strict=True)]
        are_too_large = all("over the limit" in str(row.get("error")) for row in rows)
        body = json.dumps({"predictions": rows})  # As ASCII, since a class's name may not be UTF-8.
        return Response(body, 413 if are_too_large else 200, media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model can. It alone needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Requests, their times and their answers, in Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    if page:
        app.include_router(page, max_body_size=MAX_PAGE_BYTES)
    else:
        app.add_route("/", lambda request: RedirectResponse("docs"), include_in_schema=False)
    return app
