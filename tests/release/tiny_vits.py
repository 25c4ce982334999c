"""Stand-ins for SigLIP 2 and DINOv2-S, so that a stored default model is small."""

from dataclasses import replace

import huggingface_hub.constants
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

WIDTH, HIDDEN, BLOCKS = 16, 24, 3
REVISION = "1" * 40
WORDS = ["<pad>", "<eos>", "<unk>", "blue", "green", "red"]


def shrink(backbones, hub_cache, patch):
    """Shrinks the two entries of `backbones`, and puts seeded weights in a Hub cache for them."""
    patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub_cache))
    for name, shapes in (("siglip2_base", _siglip()), ("dinov2_small", _dinov2())):
        entry = backbones[name]
        stages = entry.stages - entry.shape.blocks + BLOCKS
        shape = replace(entry.shape, width=WIDTH, heads=2, blocks=BLOCKS, hidden=HIDDEN)
        if hasattr(entry, "architecture"):
            entry = replace(entry, architecture=replace(entry.architecture, shape=shape))
        else:  # The release's own catalogue, under make_0aa8f0c.py.
            entry = replace(entry, shape=shape)
        tiny = replace(
            entry,
            checkpoint=replace(entry.checkpoint, repository=f"tests/{name}", revision=REVISION),
            width=WIDTH,
            stages=stages,
            defaults={**entry.defaults, "frozen_stages": stages - 2},
        )
        patch.setitem(backbones, name, tiny)
        _write_checkpoint(hub_cache / f"models--tests--{name}" / "snapshots" / REVISION, shapes)


def _write_checkpoint(folder, shapes):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.RandomState(0)
    tensors = {}
    for name, shape in shapes.items():
        is_scale = name.endswith("lambda1") or ("norm" in name and name.endswith("weight"))
        spread = 0.05 if len(shape) in (1, 4) else 0.2
        tensors[name] = np.float32(rng.normal(float(is_scale), spread, shape))
    save_file(tensors, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


def _layers(prefix, norms=(), squares=(), mlp=False):
    """The shapes of some layers' tensors, by Hugging Face's names."""
    kernels = dict.fromkeys(norms, (WIDTH,)) | dict.fromkeys(squares, (WIDTH, WIDTH))
    if mlp:
        kernels |= {"mlp.fc1": (HIDDEN, WIDTH), "mlp.fc2": (WIDTH, HIDDEN)}
    biases = {f"{prefix}{name}.bias": shape[:1] for name, shape in kernels.items()}
    return {f"{prefix}{name}.weight": shape for name, shape in kernels.items()} | biases


def _dinov2():
    shapes = _layers("", ["layernorm"]) | {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 4 * 4, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 14, 14),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    attention = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    for block in (f"encoder.layer.{index}." for index in range(BLOCKS)):
        shapes |= _layers(block, ["norm1", "norm2"], [*attention, "attention.output.dense"], True)
        shapes |= {f"{block}layer_scale{index}.lambda1": (WIDTH,) for index in (1, 2)}
    return shapes


def _siglip():
    shapes = {
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, 16, 16),
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.embeddings.position_embedding.weight": (14 * 14, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (len(WORDS), WIDTH),
        "text_model.embeddings.position_embedding.weight": (64, WIDTH),
    }
    shapes |= _layers("vision_model.", ["post_layernorm"])
    shapes |= _layers("vision_model.head.", ["layernorm"], ["attention.out_proj"], True)
    shapes |= _layers("text_model.", ["final_layer_norm"], ["head"])
    attention = [f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")]
    for tower in ("vision_model", "text_model"):
        for block in (f"{tower}.encoder.layers.{index}." for index in range(BLOCKS)):
            shapes |= _layers(block, ["layer_norm1", "layer_norm2"], attention, True)
    return shapes
