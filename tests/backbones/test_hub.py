"""Checkpoints named as hf:OWNER/NAME, against a small stand-in for the Hub on loopback."""

import http.server
import json
import logging
import threading
import zlib
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest

from fc_tf.backbones import hub
from fc_tf.backbones.base import normalization
from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import BACKBONES, find_backbone
from fc_tf.utils.errors import UserError

CONFIGS = {
    "giant": {"config": {"model_type": "dinov2", "use_swiglu_ffn": True}},
    "quick": {"config": {"model_type": "siglip", "vision_config": {"hidden_act": "quick_gelu"}}},
    "bare": {"config": {"model_type": "dinov2"}},
    "xray": {
        "config": {"model_type": "dinov2", "patch_size": 14, "layer_norm_eps": 1e-5},
        "preprocessor_config": {
            "image_mean": [0.5, 0.5, 0.5],
            "image_std": 0.25,
            "size": {"shortest_edge": 300},
            "crop_size": {"height": 280, "width": 280},
        },
    },
    "raw": {
        "config": {"model_type": "siglip_vision_model"},
        "preprocessor_config": {"do_normalize": False, "do_rescale": False, "size": 64},
    },
}
FILES = {
    **{
        f"/own/{name}/resolve/main/{file}.json": json.dumps(content).encode()
        for name, files in CONFIGS.items()
        for file, content in files.items()
    },
    "/own/swin/resolve/main/config.json": json.dumps({"model_type": "swin"}).encode(),
    "/own/large/resolve/main/model.safetensors": bytes(3 * 10**6),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path.replace("a" * 40, "main"), b"")
        self.send_response(401 if "Authorization" in self.headers else 200 if content else 404)
        if not content and self.path.split("/")[2] in CONFIGS:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{zlib.crc32(content)}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def local_hub(monkeypatch, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        template = (
            f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        )
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield
        server.shutdown()


@pytest.mark.parametrize("name", ["resnet18", "dinov2_small", "siglip2_base"])
def test_a_checkpoints_config_gives_its_catalogue_record(name):
    entry = BACKBONES[name]
    found = find_backbone(f"hf:{entry.checkpoint.repository}")
    assert replace(found, name=name, checkpoint=entry.checkpoint, defaults=entry.defaults) == entry


@pytest.mark.parametrize(
    ("name", "token", "message"),
    [
        ("hf:own/swin", "", "architecture 'swin', which fc_tf lacks"),
        ("hf:own/giant", "", "'dinov2' with use_swiglu_ffn=True, which fc_tf lacks"),
        ("hf:own/quick", "", "hidden_act='quick_gelu'"),
        ("hf:own/missing", "", "does not exist, or you have no access"),
        ("hf:own/private", "expired", "refused your token"),
        ("hf:dinov2", "", "is not hf:OWNER/NAME"),
    ],
)
def test_a_refusal_names_its_cause(name, token, message, local_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=message):
        find_backbone(name)


@pytest.mark.parametrize(
    ("name", "size", "white"),
    [("xray", 280, 2), ("raw", 64, 255), ("bare", 224, (1 - 0.485) / 0.229)],
)
def test_pixels_are_prepared_as_the_checkpoint_says(name, size, white, local_hub):
    entry = find_backbone(f"hf:own/{name}")
    assert entry.defaults["image_size"] == size
    as_weights = BackboneSettings("dinov2_base", size, f"hf:own/{name}")
    for architecture in (entry.architecture, as_weights.architecture):
        red = normalization(architecture, 1)(np.full((1, 1, 1, 3), 255.0))[0, 0, 0, 0]
        assert float(red) == pytest.approx(white)


def test_offline_mode_is_named(local_hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE is set"):
        find_backbone("hf:own/swin")


def test_a_download_says_its_size_once(local_hub, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fc_tf"), "propagate", True)
    with caplog.at_level(logging.INFO, "fc_tf"):
        for _ in range(2):
            hub.fetch(hub.parse("hf:own/large"), hub.WEIGHTS)
    assert len({record for record in caplog.records if "3 MB" in record.message}) == 1
