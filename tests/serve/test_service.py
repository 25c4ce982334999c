"""The service, under a real uvicorn on loopback."""

import http.client
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import httpx2
import numpy as np
import pytest
import uvicorn
from fastapi import APIRouter
from image_files import encode, png, scene
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from fc_tf.cli import execute
from fc_tf.model.model import Model
from fc_tf.serve import uploads
from fc_tf.serve.app import create_app
from fc_tf.serve.settings import ServiceSettings
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError

TOKEN = "0123456789abcdef"


def claiming(width, height):
    return png(scene(), 8, 2, size=(width, height))


def as_form(*images):
    return [("images", (f"{index}.png", image)) for index, image in enumerate(images)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(one.value for one in samples if (one.name, one.labels) == (f"fc_tf_{name}", labels))


def begin_request(port, length, **headers):
    """Sends no body."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/predict", headers={"Content-Length": length, **headers})
    return closing(connection)


PHOTOS = [encode(scene(seed, 30 + seed, 40), "PNG") for seed in range(6)]


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("transformer")[0].on_engine("litert")


@pytest.fixture
def start(model):
    """Starts a service, and returns a client of it."""

    def started(model=model, token="", page=None, **settings):
        app = create_app(model, ServiceSettings(**settings), token, page)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        listener = socket.create_server(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stop.callback(thread.join)
        stop.callback(setattr, server, "should_exit", True)
        return stop.enter_context(httpx2.Client(base_url=address, trust_env=False, timeout=60))

    with ExitStack() as stop:
        yield started


@pytest.fixture
def hold(monkeypatch):
    """From its call on, the network waits for the event that it returns."""
    go, features = threading.Event(), Model.features

    def held(*arguments, **keywords):
        assert go.wait(60)
        return features(*arguments, **keywords)

    yield lambda: monkeypatch.setattr(Model, "features", held) or go
    go.set()


def expected(model, images):
    rows = model.predict(images, details=True).drop(columns="path").to_dict("records")
    return [pytest.approx(row, abs=1e-6) for row in rows]


def answers(response):
    assert response.status_code == 200, response.text
    return [{k: v for k, v in row.items() if k != "path"} for row in response.json()["predictions"]]


def test_answers_are_predicts(start, model):
    (turned := Image.Exif())[0x0112] = 6
    images = [*PHOTOS, encode(scene(9, 50, 30), "JPEG", exif=turned)]
    images.append(encode(scene(8, 30, 30)[..., 0].astype(np.uint16) * 9, "TIFF"))
    middle = np.median(model.predict(images)["probability"])
    client = start(model := model.accepting(float(middle), min_accuracy=0.9))

    together = client.post("/predict", files=as_form(*images))
    assert answers(together) == expected(model, images)
    assert {row["accepted"] for row in answers(together)} == {True, False}
    assert [row["path"] for row in together.json()["predictions"]][:2] == ["0.png", "1.png"]
    assert answers(client.post("/predict", content=images[-1])) == expected(model, images[-1:])
    schema = client.get("/openapi.json").json()["components"]["schemas"]["Answer"]
    assert {*schema["properties"]} == {*answers(together)[0], "path", "warnings"}


def test_a_bad_image_spoils_only_its_own_answer(start, model):
    client, bad = start(), [b"", b"text", PHOTOS[1][:200], claiming(20_000, 20_000)]
    first, *errors, last = answers(
        client.post("/predict", files=as_form(PHOTOS[0], *bad, PHOTOS[2]))
    )
    assert [first, last] == expected(model, [PHOTOS[0], PHOTOS[2]])
    assert [list(row) for row in errors] == [["error"]] * len(bad)
    assert "known format" in answers(client.post("/predict", content=b"text"))[0]["error"]
    assert metric(client, "unreadable_total") == 5
    assert sum(metric(client, "predictions_total", label=name) for name in "abc") == 2


def test_what_decoding_dropped_is_said(start):
    pages = encode(scene(0, 9, 9), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))])
    assert "several pages" in answers(start().post("/predict", content=pages))[0]["warnings"][0]


def test_a_request_without_an_image_is_told_how_to_send_one(start):
    client = start()
    for request in (
        {},
        {"files": {"photo": PHOTOS[0]}},
        {"files": {"images": (None, "photo.png")}},
        {"content": PHOTOS[0], "headers": {"Content-Type": "multipart/form-data"}},
        {"content": PHOTOS[0], "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
    ):
        response = client.post("/predict", **request)
        assert response.status_code == 400 and "field 'images'" in response.json()["detail"]


def test_waiting_requests_share_a_batch_and_a_full_queue_refuses(start, model, hold):
    client = start(max_queue=len(PHOTOS))
    go = hold()
    with ThreadPoolExecutor(len(PHOTOS)) as pool:
        responses = pool.map(lambda image: client.post("/predict", content=image), PHOTOS)
        wait_until(lambda: metric(client, "queued_images") == len(PHOTOS))
        with begin_request(client.base_url.port, 1000) as refused:
            assert refused.getresponse().status == 503
        assert client.get("/health").status_code == 200
        go.set()
    assert [answers(one)[0] for one in responses] == expected(model, PHOTOS)
    assert metric(client, "batch_size_count") < metric(client, "batch_size_sum") == len(PHOTOS)
    assert metric(client, "requests_total", status="503") == 1
    assert len(answers(client.post("/predict", files=as_form(*PHOTOS)))) == len(PHOTOS)


def test_bodies_that_wait_are_limited_in_sum(start, hold):
    client, image = start(max_megabytes=1), PHOTOS[0].ljust(10**6)
    go = hold()
    with ThreadPoolExecutor(uploads.MAX_BODIES) as pool:
        waiting = [pool.submit(client.post, "/predict", content=image) for _ in range(8)]
        wait_until(lambda: metric(client, "queued_images") == len(waiting))
        assert client.post("/predict", content=PHOTOS[0]).status_code == 503
        go.set()
    assert answers(client.post("/predict", content=image)) == answers(waiting[0].result())


def test_too_much_is_refused(start):
    client = start(max_megabytes=1, max_queue=2)
    with begin_request(client.base_url.port, 10**6 + 1) as unsent:
        assert unsent.getresponse().status == 413
    for limit, request in {
        "1 MB": {"content": (bytes(10**5) for _ in range(11))},
        "max_queue": {"files": as_form(*PHOTOS[:3])},
        "80 million pixels": {"content": claiming(9_000, 9_000)},
        "30,000 pixels": {"content": claiming(30_001, 1)},
    }.items():
        response = client.post("/predict", **request)
        assert response.status_code == 413 and limit in response.text


def test_a_stalled_client_is_dropped(start, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.05)
    with begin_request(start().base_url.port, 1000) as stalled:
        assert stalled.getresponse().status == 408


def test_it_outlives_a_failure_of_the_network(start, monkeypatch):
    client = start()
    with monkeypatch.context() as broken:
        broken.setattr(Model, "features", lambda *arguments, **keywords: 1 / 0)
        assert client.post("/predict", files=as_form(*PHOTOS)).status_code == 500
    assert "label" in answers(client.post("/predict", content=PHOTOS[0]))[0]
    assert metric(client, "queued_images") == 0


def test_no_image_reaches_the_disk(start, model, tmp_path, monkeypatch):
    def stored():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    client = start(replace(model, cache=Cache(tmp_path)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))  # Spooling would fail.
    before = stored()
    assert "label" in answers(client.post("/predict", files=as_form(PHOTOS[0].ljust(3 * 10**6))))[0]
    assert stored() == before


def test_the_docs_need_no_network(start):
    client = start()
    page = client.get("/", follow_redirects=True).text
    addresses = re.findall(r"""(?:href=|src=|url: )["'](.*?)["']""", page)
    assert len(addresses) > 2 and all(re.match(r"/\w", address) for address in addresses)
    assert all(client.get(address).status_code == 200 for address in addresses)


def test_other_sites_can_neither_read_nor_change(start):
    (page := APIRouter()).add_api_route("/page", lambda: "private", methods=["GET", "POST"])
    client = start(page=page)
    port = client.base_url.port
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "["},
    ):
        for method, path in ("GET", "/page"), ("POST", "/page"), ("POST", "/predict"):
            assert client.request(method, path, headers=headers).status_code == 403, headers
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.post("/page", headers=link).status_code == 403
    assert client.get("/page", headers=link).headers["X-Frame-Options"] == "DENY"
    assert client.get("/page", headers=link).status_code == 200
    for name in "localhost", "127.0.0.1", "[::1]":
        own = {"Host": f"{name}:{port}", "Origin": f"http://{name}:{port}"}
        assert client.post("/page", headers=own).status_code == 200


def test_a_token_guards_all_but_health(start):
    client = start(token=TOKEN)
    assert client.get("/health").status_code == 200
    for wrong in "", "Bearer", f"Bearer {TOKEN[:-1]}", "Basic ?a", TOKEN, b"Basic \xe9":
        for path in "/", "/docs", "/metrics", "/predict", "/health/":
            assert client.get(path, headers={"Authorization": wrong}).status_code == 401
    right = {"Authorization": f"Bearer {TOKEN}", "Host": "service.example"}
    assert answers(client.post("/predict", content=PHOTOS[0], headers=right))
    assert client.get("/docs", auth=("anyone", TOKEN)).status_code == 200
    assert client.get("/docs", headers=right | {"Origin": "null"}).status_code == 403


@pytest.fixture
def refusal(tiny, capsys, monkeypatch):
    """The one line with which the command refuses some flags."""
    monkeypatch.delenv("FC_TF_TOKEN", raising=False)
    monkeypatch.setattr(uvicorn, "Server", None)

    def refused(*flags):
        folder = tiny("transformer")[1]
        capsys.readouterr()
        assert execute(["serve", f"--model={folder}", *flags]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refused


def test_any_address_but_loopback_needs_a_good_token(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "create_server", None)
    for host in "0.0.0.0", "::", "", "localhost.example":
        assert "FC_TF_TOKEN or in --token_file" in refusal(f"--host={host}")
    assert "cannot read --token_file" in refusal(f"--token_file={tmp_path / 'missing'}")
    for weak in "", "secret":
        monkeypatch.setenv("FC_TF_TOKEN", weak)
        assert "16 or more" in refusal()
    monkeypatch.setenv("FC_TF_TOKEN", TOKEN)
    assert ServiceSettings(host="0.0.0.0").read_token() == TOKEN


def test_a_busy_port_and_a_missing_extra_take_one_line(refusal, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        flag = f"--port={busy.getsockname()[1]}"
        assert re.search(f"{flag}: address already in use", refusal(flag))
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "pip install 'fc_tf[serve]'" in refusal()


def test_python_takes_the_flags_as_keywords(model):
    with pytest.raises(UserError, match="did you mean 'port'"):
        model.serve(prot=0)
    with pytest.raises(UserError, match="`port=70000` is too large"):
        model.serve(port=70_000)


def test_sigterm_lets_a_request_finish(tiny, tmp_path):
    (token := tmp_path / "token").write_text(f"{TOKEN}\n")
    main, folder = Path(__file__).parents[2] / "main.py", tiny("transformer")[1]
    flags = f"--model={folder}", "--engine=litert", "--port=0", f"--token_file={token}"
    with ExitStack() as stack:
        command = [sys.executable, main, "serve", *flags]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
        with begin_request(port, 0) as stranger:
            assert stranger.getresponse().status == 401
        headers = {"Authorization": f"Bearer {TOKEN}", "Expect": "100-continue"}
        begun = stack.enter_context(begin_request(port, len(PHOTOS[0]), **headers))
        assert b"100 Continue" in begun.sock.recv(1000)

        process.send_signal(signal.SIGTERM)

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port))

        wait_until(is_closed)
        begun.send(PHOTOS[0])
        assert b'"label"' in begun.getresponse().read()
        assert (process.wait(60), process.stderr.read()) == (0, "")
