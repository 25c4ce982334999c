"""What Prometheus reads at /metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fc_tf.utils.text import printable


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "fc_tf", "registry": self.registry}
        self.requests = Counter("requests", "Requests to /predict.", ["status"], **ours)
        self.seconds = Histogram("request_seconds", "From a request's start to its end.", **ours)
        self.queued = Gauge("queued_images", "Images that await their answers.", **ours)
        self.batch_size = Histogram(
            "batch_size", "Images in a run of the network.", buckets=(1, 2, 4, 8, 16), **ours
        )
        self._labels = Counter("predictions", "Images that were labelled.", ["label"], **ours)
        self._probability = Histogram(
            "probability", "Of the best label.", buckets=(0.5, 0.7, 0.8, 0.9, 0.99), **ours
        )
        self._unreadable = Counter("unreadable", "Images that had an error.", **ours)
        self._unfamiliar = Counter("unfamiliar", "Images that seem to be of no class.", **ours)
        self._unaccepted = Counter("unaccepted", "Answers that are not vouched for.", **ours)

    def count(self, prediction: Mapping[str, Any]) -> None:
        if "error" in prediction:
            self._unreadable.inc()
            return
        self._labels.labels(printable(str(prediction["label"]))).inc()
        self._probability.observe(prediction["probability"])
        self._unfamiliar.inc(prediction["unfamiliar"])
        self._unaccepted.inc(not prediction.get("accepted", True))


@dataclass
class Meter:
    """Counts and times the requests to /predict, refused ones too."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.metrics.requests.labels(message["status"]).inc()
            await send(message)

        if scope.get("path") != "/predict":
            return await self.app(scope, receive, send)
        with self.metrics.seconds.time():
            await self.app(scope, receive, send_counted)
