import re
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import toy

from fc_tf.training import checkpoints, devices
from fc_tf.training.assembly import assemble
from fc_tf.training.devices import Machine
from fc_tf.training.run_folder import RunFolder


def values(engine, *leave_out):
    kept = {name: group for name, group in engine.variables.items() if name not in leave_out}
    return toy.flat([variable.numpy() for variable in tf.nest.flatten(kept)])


def trained(folder, benchmark=toy.benchmark, **settings):
    folder = RunFolder(folder)
    toy.run(toy.config(**settings), folder, benchmark)
    return folder.read_result(), checkpoints.load(folder.checkpoint("best"))["groups"]


def test_a_step_that_overflows_changes_nothing_but_the_loss_scale():
    engine = toy.engine(precision="mixed_float16", averaging="ema")
    engine.scale.assign(2.0**24)
    before, batches = values(engine, "loss_scale"), toy.batches(engine)
    assert engine.run(engine.method.step, batches, 0, 1)["applied"] == 0
    np.testing.assert_array_equal(values(engine, "loss_scale"), before)
    assert engine.scale.numpy() == 2.0**23
    assert 0 < engine.run(engine.method.step, batches, 1, 15)["applied"] < 15
    after = values(engine, "loss_scale")
    assert np.isfinite(after).all() and not np.array_equal(after, before)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ("float32", {"lr_drop_steps": 5, "lr_drop_factors": 2, "averaging": "ema"}),
        ("mixed_float16", {"backbone": "resnet18", "frozen_stages": 3, "lr_schedule": "cosine"}),
        ("mixed_float16", {"backbone": "dinov2_small", "frozen_stages": 11, "image_size": 14}),
    ],
)
def test_xla_takes_no_input_for_a_constant(policy, settings):
    """If it did, a GPU would compile the step again whenever that input changed."""
    machine = Machine(tf.distribute.get_strategy(), policy, gpu=True)
    if "backbone" in settings:
        settings = {"weights": "random", "head_init": "random", "cache_prefix": False, **settings}
    engine = toy.engine(machine=machine, **settings)
    shape = engine.method.network.backbone.normalize.input_shape[1:]
    drawn = {
        name: batch._replace(inputs=tf.zeros([*batch.labels.shape, *shape], tf.uint8))
        for name, batch in next(toy.batches(engine)).items()
    }
    nested = drawn, tf.constant(3, tf.int64)

    @tf.function(jit_compile=True, autograph=False)
    def step(*flat):
        return engine.apply_step(engine.method.step, *tf.nest.pack_sequence_as(nested, flat))

    inputs = tf.nest.flatten(nested)
    text = step.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
    arguments = re.findall(r"%arg\d+:", text[text.index("@main(") :].split("\n")[0])
    assert len(arguments) == len(inputs) + len(step.get_concrete_function(*inputs).captured_inputs)


def test_the_gpu_path_trains_like_the_cpu_path():
    engines = [
        toy.engine(machine=Machine(tf.distribute.get_strategy(), "float32", gpu), optimizer="sgd")
        for gpu in (False, True)
    ]
    for engine in engines:
        engine.run(engine.method.step, toy.batches(engine), 0, 5)
    np.testing.assert_allclose(*map(values, engines), atol=1e-4)


def test_targets_and_steps_per_call_change_no_trained_weight(tmp_path):
    def other_target():
        benchmark = toy.benchmark()
        noise = toy.split(7, 3, 30, seed=5)
        noise = replace(noise, labels=np.roll(noise.labels, 1))
        return replace(benchmark, targets=(replace(benchmark.targets[0], test=noise),))

    settings = {"steps": 40, "selection": "source_validation", "eval_every": 10, "meta_every": 3}
    settings |= {"averaging": "ema", "head_init": "fitted"}
    result, weights = trained(tmp_path / "a", **settings)
    other, other_weights = trained(tmp_path / "b", other_target, steps_per_call=1, **settings)
    assert result["targets"] != other["targets"]
    np.testing.assert_array_equal(toy.flat(weights), toy.flat(other_weights))


def test_selection_keeps_the_step_that_validated_best(tmp_path):
    settings = {"method": "agg", "selection": "source_validation", "eval_every": 4}
    result, weights = trained(tmp_path / "long", steps=60, **settings)
    scores = {
        r["step"]: r["validation/accuracy"]
        for r in RunFolder(tmp_path / "long").read_metrics()
        if r["step"] and "validation/accuracy" in r
    }
    assert result["selected_step"] == max(scores, key=scores.get) < 60
    _, stopped_there = trained(tmp_path / "short", method="agg", steps=result["selected_step"])
    np.testing.assert_array_equal(toy.flat(weights), toy.flat(stopped_there))


def test_cached_prefix_trains_the_same_weights_and_leaves_frozen_ones(tmp_path):
    settings = {
        "steps": 10,
        "frozen_stages": 2,
        "optimizer": "sgd",
        "cache_dir": tmp_path / "cache",
    }
    _, direct = trained(tmp_path / "direct", cache_prefix=False, **settings)
    assert not (tmp_path / "cache").exists()
    _, cached = trained(tmp_path / "cached", **settings)
    assert list((tmp_path / "cache").rglob("*.float32"))
    np.testing.assert_allclose(toy.flat(cached), toy.flat(direct), atol=1e-6)
    start = toy.engine(frozen_stages=2).method.network.backbone.stages[0].get_weights()
    frozen = checkpoints.load(RunFolder(tmp_path / "cached").checkpoint("best"))["frozen"]
    np.testing.assert_array_equal(frozen[0], start[0])


def test_augmented_runs_use_the_cache_only_for_a_stated_number_of_views(tmp_path):
    def streamed(**settings):
        config = toy.config(frozen_stages=1, augment="shift", cache_dir=tmp_path, **settings)
        _, inputs = assemble(config, toy.benchmark(), devices.set_up(config))
        return inputs.training_splits(10_000)

    (images, *_), views = streamed()
    assert (views, images.store.dtype) == (0, np.uint8)
    (cached, *_), views = streamed(cache_views=3)
    first_image = cached.store[:: len(images.store)]
    assert views == len(np.unique(first_image, axis=0)) == 3


def test_init_from_starts_where_another_run_ended(tmp_path):
    first, _ = trained(tmp_path / "a", method="agg", steps=30, frozen_stages=1)
    again, _ = trained(tmp_path / "b", steps=0, seed=3, init_from=tmp_path / "a")
    assert again["sources"] == first["sources"]
    assert again["targets"] == first["targets"]
    fresh, _ = trained(tmp_path / "c", steps=0, seed=3)
    assert any("near chance" in warning for warning in fresh["warnings"])
