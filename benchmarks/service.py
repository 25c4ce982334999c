"""The service's speed beside `embed`'s and the network's own, and its memory over time.

    python -m benchmarks.service speed MODEL IMAGES
    python -m benchmarks.service memory MODEL IMAGES

The service is a process of its own, on the same cores as its clients. No features are cached, and
rounds are interleaved. Run `speed` with nothing else running. Each adds to results/service.json.
"""

import argparse
import http.client
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import fc_tf
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images
from fc_tf.utils.cache import NO_CACHE
from fc_tf.utils.files import read_json, write_json

FORMAT = 1
RESULTS = Path(__file__).parent / "results" / "service.json"
CLIENTS = 8
FIRST_REQUESTS = 100
_PART = b'--part\r\nContent-Disposition: form-data; name="images"; filename="%d"\r\n\r\n%b\r\n'

Figures = dict[str, Any]


class Client(http.client.HTTPConnection):
    def predict(self, image: bytes) -> None:
        self.request("POST", "/predict", image)
        assert "label" in json.load(self.getresponse())["predictions"][0]

    def predict_several(self, images: Sequence[bytes]) -> None:
        body = b"".join(_PART % pair for pair in enumerate(images)) + b"--part--"
        self.request(
            "POST", "/predict", body, {"Content-Type": "multipart/form-data; boundary=part"}
        )
        assert len(json.load(self.getresponse())["predictions"]) == len(images)

    def megabytes(self) -> float:
        self.request("GET", "/metrics")
        line = re.search(rb"\nprocess_resident_memory_bytes (.*)", self.getresponse().read())
        return round(float(line[1]) / 10**6, 1)


@contextmanager
def serving(model: Path) -> Iterator[Callable[[], closing[Client]]]:
    """Yields what connects to it."""
    words = [sys.executable, "main.py", "serve", f"--model={model}", "--port=0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(
                r"http://(.*?)/", next(one for one in process.stderr if "//" in one)
            )
            yield lambda: closing(Client(address[1]))
        finally:
            process.terminate()


def from_clients(connect: Any, send: Callable[[Client, Any], None], items: Sequence[Any]) -> None:
    """Each client sends the next item as soon as it has its answer."""
    remaining = iter(items)

    def work(_: int) -> None:
        with connect() as client:
            for item in remaining:
                send(client, item)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(work, range(CLIENTS)))


def seconds(call: Callable[..., object], *arguments: Any) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def speed(model: fc_tf.Model, connect: Any, options: argparse.Namespace) -> Figures:
    """The network's own time leaves out decoding, resizing and the head. A request's has them."""
    paths = spread(find_images(options.images), options.count)
    images = [path.read_bytes() for path in paths]
    few = spread(images, options.count // 4)
    pixels = [one.pixels[None] for one in model.preprocess.prepare(few)]
    model.features(pixels[0], keep=False)
    model = replace(model, cache=NO_CACHE)

    def one_round() -> Figures:
        with connect() as client:
            request = np.median([seconds(client.predict, image) for image in few])
        network = np.median([seconds(model.features, one) for one in pixels])
        served = len(images) / seconds(from_clients, connect, Client.predict, images)
        embedded = len(paths) / seconds(model.embed, paths)
        return {
            "served_per_second": served,
            "embedded_per_second": embedded,
            "throughput_ratio": served / embedded,
            "request_ms": 1000 * request,
            "network_ms": 1000 * network,
            "latency_ratio": request / network,
        }

    rounds = [one_round() for _ in range(options.rounds)]
    figures = {name: [round(float(one[name]), 2) for one in rounds] for name in rounds[0]}
    return {"images": len(images), "cores": joblib.cpu_count(), **figures}


def memory(model: fc_tf.Model, connect: Any, options: argparse.Namespace) -> Figures:
    """Resident megabytes, by requests so far. One in ten is multipart, with a damaged image too."""
    paths = find_images(options.images)
    np.random.default_rng(0).shuffle(paths)

    def send(client: Client, number: int) -> None:
        image = paths[number % len(paths)].read_bytes()
        if number % 10:
            client.predict(image)
        else:
            client.predict_several([image, image[:300]])

    sizes = {}
    marks = 0, FIRST_REQUESTS, options.requests // 10, options.requests // 2, options.requests
    for start, end in itertools.pairwise(marks):
        from_clients(connect, send, range(start, end))
        with connect() as client:
            sizes[end] = client.megabytes()
    return {"megabytes": sizes, "ratio": round(sizes[options.requests] / sizes[FIRST_REQUESTS], 3)}


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=80, help="images in a round of `speed`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=10_000, help="for `memory`")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()

    model = fc_tf.load(options.model)
    with serving(options.model) as connect:
        figures = parts[options.part](model, connect, options)
    about = {"model": repr(model), "engine": model.chosen_engine, "set": options.images.name}
    results = read_json(options.out, FORMAT) if options.out.exists() else {"format": FORMAT}
    write_json(options.out, results | {options.part: about | figures})
    print(about | figures)


if __name__ == "__main__":
    main()
