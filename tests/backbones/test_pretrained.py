import functools
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from fc_tf.backbones.build import BackboneSettings
from fc_tf.backbones.catalog import BACKBONES
from fc_tf.backbones.text_tower import TextTower
from fc_tf.backbones.weights import locate_weights
from fc_tf.fitting.names import text_encoder
from fc_tf.utils.errors import UserError


def build(name, size, weights=""):
    return BackboneSettings(name, size, weights).build()


@pytest.fixture(scope="module")
def published():
    """Builds each backbone once for each size."""
    return functools.cache(build)


def extractor(backbone):
    return backbone.extractor()


def features(backbone, images):
    return extractor(backbone)(images.astype("float32")).numpy()


def noise(size):
    return np.random.default_rng(0).integers(256, size=(2, size, size, 3)).astype("float32")


def relative_error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def refusal(call, *args):
    with pytest.raises(UserError) as error:
        call(*args)
    assert "\n" not in str(error.value)
    return str(error.value)


# PyTorch's operations in NumPy, channels first, to check against.


def to_input(images):
    normalized = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return normalized.astype("float32").transpose(0, 3, 1, 2)


def windows(x, size, stride, pad, fill=0.0):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(x, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def conv(x, kernel, stride, pad):
    patches = windows(x, kernel.shape[-1], stride, pad)
    return np.einsum("nchwij,ocij->nohw", patches, kernel, optimize=True)


def max_pool(x, pad=0):
    return windows(x, 3, 2, pad, fill=-np.inf).max(axis=(4, 5))


def numpy_resnet50(state, images):
    def unit(x, conv_name, norm_name, stride=1):
        kernel = state[f"{conv_name}.weight"]
        mean, variance, scale, shift = (
            state[f"{norm_name}.{part}"][:, None, None]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = conv(x, kernel, stride, kernel.shape[-1] // 2)
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = max_pool(unit(to_input(images), "conv1", "bn1", 2).clip(0), pad=1)
    for layer, depth in enumerate([3, 4, 6, 3], start=1):
        for block in range(depth):
            name, stride = f"layer{layer}.{block}", 2 if block == 0 and layer > 1 else 1
            y = unit(x, f"{name}.conv1", f"{name}.bn1").clip(0)
            y = unit(y, f"{name}.conv2", f"{name}.bn2", stride).clip(0)
            if block == 0:
                x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = (x + unit(y, f"{name}.conv3", f"{name}.bn3")).clip(0)
    return x.mean(axis=(2, 3))


def numpy_alexnet(state, images):
    x = to_input(images)
    for index, stride, pad in [(0, 4, 2), (3, 1, 2), (6, 1, 1), (8, 1, 1), (10, 1, 1)]:
        x = conv(x, state[f"features.{index}.weight"], stride, pad)
        x = (x + state[f"features.{index}.bias"][:, None, None]).clip(0)
        x = max_pool(x) if index in (0, 3, 10) else x
    # Each of the six bins averages every cell that it touches.
    cells, bins, side = np.arange(x.shape[-1]), np.arange(6)[:, None], x.shape[-1]
    touches = (6 * cells < side * (bins + 1)) & (6 * (cells + 1) > side * bins)
    pool = (touches / touches.sum(axis=1, keepdims=True)).astype("float32")
    x = (pool @ x @ pool.T).reshape(len(x), -1)
    for name in ("classifier.1", "classifier.4"):
        x = (x @ state[f"{name}.weight"].T + state[f"{name}.bias"]).clip(0)
    return x


@pytest.fixture(scope="module")
def alexnet_file(tmp_path_factory):
    """Random weights with torchvision's names and shapes."""
    shapes = {
        "features.0": (64, 3, 11, 11),
        "features.3": (192, 64, 5, 5),
        "features.6": (384, 192, 3, 3),
        "features.8": (256, 384, 3, 3),
        "features.10": (256, 256, 3, 3),
        "classifier.1": (4096, 9216),
        "classifier.4": (4096, 4096),
        "classifier.6": (1000, 4096),
    }
    rng, state = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        spread = float(np.sqrt(24 / np.prod(shape[1:])))
        state[f"{name}.weight"] = (rng.random(shape, np.float32) - 0.5) * spread
        state[f"{name}.bias"] = rng.random(shape[0], np.float32) - 0.5
    path = tmp_path_factory.mktemp("weights") / "alexnet.safetensors"
    save_file(state, path)
    yield path
    path.unlink()


@pytest.fixture
def resnet18_state():
    return load_file(locate_weights("resnet18", ""))


@pytest.mark.parametrize("name", ["resnet18", "dinov2_small", "dinov2_base", "siglip2_base"])
def test_features_match_pytorch(name, real_data):
    reference = np.load(real_data(f"{name}_reference.npz"))
    weights = "hf:timm/resnet18.a1_in1k" if name == "resnet18" else ""
    backbone = build(name, reference["images"].shape[1], weights)
    assert len(backbone.stages) == BACKBONES[name].stages
    assert relative_error(features(backbone, reference["images"]), reference["features"]) < 1e-3


def test_the_text_tower_matches_pytorch(real_data):
    reference = np.load(real_data("siglip2_base_reference.npz"))
    backbone, texts = BackboneSettings("siglip2_base", 224), reference["texts"].tolist()
    assert list(map(TextTower(backbone).token_ids, texts)) == reference["token_ids"].tolist()
    encoded = text_encoder(backbone)(texts)
    assert relative_error(encoded, reference["text_features"]) < 1e-3


def test_resnet50_matches_numpy():
    # The strided convolutions meet odd sides (75, 19, 5) and an even one (10).
    expected = numpy_resnet50(load_file(locate_weights("resnet50", "")), noise(75))
    assert relative_error(features(build("resnet50", 75, ""), noise(75)), expected) < 1e-3


@pytest.mark.parametrize("size", [160, 224, 260])
def test_alexnet_matches_numpy(size, alexnet_file):
    backbone = build("alexnet", size, str(alexnet_file))
    expected = numpy_alexnet(load_file(alexnet_file), noise(size))
    assert relative_error(features(backbone, noise(size)), expected) < 1e-3
    assert len(backbone.stages) == BACKBONES["alexnet"].stages
    assert [backbone.stages[index].input_shape[1] for index in backbone.dropout] == [9216, 4096]


@pytest.mark.parametrize("name", ["resnet18", "dinov2_small", "alexnet"])
def test_random_weights_tell_images_apart_at_the_smallest_size(name):
    keras.utils.set_random_seed(0)
    size = BACKBONES[name].min_size
    first, second = features(build(name, size, "random"), noise(size))
    assert 0.01 < np.std(first - second) < 10


@pytest.mark.parametrize(
    ("name", "size"), [("resnet18", 72), ("dinov2_small", 112), ("alexnet", 100)]
)
def test_keras_file_loads_without_this_package(name, size, published, alexnet_file, tmp_path):
    backbone = (
        build("alexnet", size, str(alexnet_file)) if name == "alexnet" else published(name, size)
    )
    model, path = extractor(backbone), tmp_path / "extractor.keras"
    assert "fc_tf" not in model.to_json()
    model.save(path)
    np.testing.assert_array_equal(keras.saving.load_model(path)(noise(size)), model(noise(size)))
    path.unlink()


def with_dtype(stage, policy):
    def clone(operation):
        if not isinstance(operation, keras.Layer):
            return operation
        return type(operation).from_config({**operation.get_config(), "dtype": policy})

    inputs = keras.Input(stage.input_shape[1:], dtype=keras.DTypePolicy(policy).compute_dtype)
    twin = keras.models.clone_model(stage, inputs, clone_function=clone)
    twin.set_weights(stage.get_weights())
    return twin


def slope_and_curvature(stage, x, direction):
    """The gradient of a fixed function of the stage's output, and its change along `direction`."""
    x, direction = (tf.cast(value, stage.inputs[0].dtype) for value in (x, direction))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            loss = tf.reduce_sum(tf.sin(stage(x)))
        slope = inner.gradient(loss, x)
    return [np.float64(value) for value in (slope, outer.gradient(slope, x, direction))]


@pytest.mark.parametrize("index", [5, 11])
def test_dinov2_second_derivatives_match_finite_differences(index, published):
    stage = with_dtype(published("dinov2_small", 112).stages[index], "float64")
    x, direction = np.random.default_rng(0).normal(0.5, size=(2, 1, *stage.input_shape[1:]))
    (ahead, _), (_, curvature), (behind, _) = (
        slope_and_curvature(stage, x + step * direction, direction) for step in (1e-5, 0, -1e-5)
    )
    assert relative_error(curvature, (ahead - behind) / 2e-5) < 1e-6


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("index", [0, -1])
@pytest.mark.parametrize(("name", "size"), [("resnet18", 72), ("dinov2_small", 112)])
def test_stages_run_in_half_precision(name, size, index, policy, published):
    stage = published(name, size).stages[index]
    x = np.random.default_rng(0).normal(size=(1, *stage.input_shape[1:])).astype("float32")
    half = with_dtype(stage, policy)(x)
    assert half.dtype.name == policy.removeprefix("mixed_")
    assert relative_error(np.float32(half), stage(x).numpy()) < 0.05


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_local_file_may_be_prefixed_and_half_precision(dtype, resnet18_state, published, tmp_path):
    path = tmp_path / "my weights.safetensors"
    kept = {name: value for name, value in resnet18_state.items() if value.ndim}
    save_file({f"module.{name}": value.astype(dtype) for name, value in kept.items()}, path)
    expected = features(published("resnet18", 72), noise(72))
    assert 0 < relative_error(features(build("resnet18", 72, str(path)), noise(72)), expected) < 0.1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer1.2.conv1.weight": np.ones((64, 64, 3, 3))}, "extra tensors, such as 'layer1.2"),
        ({"conv1.weight": np.ones((64, 1, 7, 7))}, "conv1.weight has shape"),
        ({"bn1.bias": np.full(64, np.nan)}, "NaN or infinite values in 'bn1.bias'"),
    ],
)
def test_unsound_weights_are_refused(change, cause, resnet18_state, tmp_path):
    path = tmp_path / "other.safetensors"
    save_file(resnet18_state | change, path)
    message = refusal(build, "resnet18", 32, str(path))
    assert str(path) in message and cause in message


def test_another_architecture_is_refused():
    path = str(locate_weights("resnet18", ""))
    assert "does not hold alexnet weights: it has no tensor" in refusal(build, "alexnet", 63, path)
    assert "lenet takes no `weights`" in refusal(locate_weights, "lenet", path)


def test_missing_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "weights.safetensors"
    assert f"{path}` is not a file" in refusal(locate_weights, "resnet18", str(path))
    save_file({"conv1.weight": np.ones(100)}, path)
    for content in (path.read_bytes()[:-8], b"", b"<html>Not found</html>"):
        path.write_bytes(content)
        assert f"{path} is not a readable" in refusal(locate_weights, "resnet18", str(path))


def test_pytorch_file_without_torch_gets_the_conversion_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    path = tmp_path / "alexnet.pth"
    path.touch()
    assert "s.save_file(torch.load(" in refusal(locate_weights, "alexnet", str(path))


def test_alexnet_says_where_its_weights_come_from():
    assert "torchvision.models.alexnet" in refusal(build, "alexnet", 224, "")


def test_only_a_cached_copy_works_offline(tmp_path, monkeypatch):
    downloaded = locate_weights("resnet18", "")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert locate_weights("resnet18", "") == downloaded
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert "cannot download timm/resnet18.tv_in1k" in refusal(build, "resnet18", 32, "")


def test_locating_weights_needs_no_tensorflow():
    script = (
        "import sys; from fc_tf.backbones.weights import locate_weights as locate; "
        "assert locate('lenet', '') is None and locate('resnet50', 'random') is None; "
        "assert locate('resnet18', '').is_file() and 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
