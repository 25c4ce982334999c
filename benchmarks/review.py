"""The review page's speed in Chromium: from a key press to the next image, and to the new model.

    python -m benchmarks.review MODEL IMAGES SETS

The page serves 5,000 photographs, copied from all over SETS, a folder of sets. Their features are
not their own, which would take minutes: the network runs on `--real` of IMAGES, a new source for
MODEL, and each photograph gets a random blend of two of those. One answer in four is corrected.
The browser shares the server's cores. Run it with nothing else running.
"""

import argparse
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import uvicorn
from playwright.sync_api import Page, sync_playwright

import fc_tf
from fc_tf.data.images.preprocess import spread
from fc_tf.data.readers.walk import find_images
from fc_tf.model.model import Model
from fc_tf.serve.app import create_app
from fc_tf.serve.review import review_router
from fc_tf.serve.settings import ServiceSettings
from fc_tf.utils.files import write_json

FORMAT = 1
RESULTS = Path(__file__).parent / "results" / "review.json"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
KEYS = "Enter", "Enter", "Enter", "2"
HURRIED_SECONDS = 0.4

STOPWATCH = """() => {
  const when = (id, options, test) => new Promise((resolve) => {
    const target = document.getElementById(id);
    const painted = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    new MutationObserver((_, observer) => test(target) && (observer.disconnect(), painted()))
      .observe(target, options);
  });
  addEventListener("keydown", ({ timeStamp }) => {
    const since = (now) => (now - timeStamp) / 1000;
    const updated = () => when("learning", { attributes: true }, (one) => one.ariaBusy === "false");
    window.toImage = when("name", { childList: true }, () => true).then(since);
    window.toModel = when("count", { childList: true }, () => true).then(updated).then(since);
  }, true);
}"""
"""Both times run from the key's event until the frame that shows the change has been drawn."""


def with_blends(model: Model, real: np.ndarray) -> Model:
    """The same model, but for features that come at once, as cached ones do."""
    rng = np.random.default_rng(0)

    class Blending(Model):
        def features(self, pixels: np.ndarray, *_: Any, **__: Any) -> np.ndarray:
            first, second = rng.choice(real, (2, len(pixels)))
            return first + np.float32(rng.uniform(0, 0.4, (len(pixels), 1))) * (second - first)

    return Blending(**{field.name: getattr(model, field.name) for field in fields(model)})


@contextmanager
def serving(model: Model, work: Path) -> Iterator[str]:
    page = review_router(model, work / "images", work / "labels.csv", work / "out")
    app = create_app(model, ServiceSettings(), page=page)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def measure(page: Page, presses: int) -> dict[str, Any]:
    """First each key waits for the model. Then they come in a hurry, while it is still learning."""
    page.wait_for_selector("#total:not(:empty):not(:has-text('reading'))", timeout=600_000)
    page.wait_for_selector("#learning[aria-busy=false]", timeout=600_000)
    page.evaluate(STOPWATCH)
    times: dict[str, list[float]] = {"to_image": [], "to_model": [], "to_image_hurried": []}
    for at in range(presses):
        time.sleep(0.2)
        page.keyboard.press(KEYS[at % len(KEYS)])
        times["to_image"].append(page.evaluate("toImage"))
        times["to_model"].append(page.evaluate("toModel"))
    for at in range(presses):
        time.sleep(HURRIED_SECONDS)
        page.keyboard.press(KEYS[at % len(KEYS)])
        times["to_image_hurried"].append(page.evaluate("toImage"))
    shares = {"median": 0.5, "90th_percentile": 0.9, "slowest": 1}
    seconds = {
        name: {key: round(float(np.quantile(own, share)), 3) for key, share in shares.items()}
        for name, own in times.items()
    }
    return {"images": page.text_content("#total").removeprefix("of "), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "images", "sets"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--real", type=int, default=100)
    parser.add_argument("--presses", type=int, default=20)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()

    model = fc_tf.load(options.model)
    real = model.embed(spread(find_images(options.images), options.real))
    with tempfile.TemporaryDirectory() as work, sync_playwright() as playwright:
        Path(work, "images").mkdir()
        for at, file in enumerate(spread(find_images(options.sets), options.count)):
            shutil.copyfile(file, Path(work, "images", f"{at}{file.suffix}"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        with serving(with_blends(model, real), Path(work)) as address, browser.new_page() as page:
            page.goto(address)
            figures = measure(page, options.presses)
    about = {
        "model": repr(model),
        "features": real.shape[1],
        "exemplars": len(model.exemplars.labels) if model.exemplars else 0,
        "blended_from": len(real),
        "presses": options.presses,
        "cores": joblib.cpu_count(),
    }
    write_json(options.out, {"format": FORMAT} | about | figures)
    print(about | figures)


if __name__ == "__main__":
    main()
