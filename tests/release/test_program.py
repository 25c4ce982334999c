"""A program written against b6d6c11's names and flags."""

import dataclasses
import importlib
from pathlib import Path

import pytest
import tensorflow as tf

import fc_tf
from fc_tf.cli import execute, flags


@dataclasses.dataclass(frozen=True)
class Settings:
    pull: float = fc_tf.setting(0.01, "weight of a penalty", minimum=0, maximum=1)


ENTRY = fc_tf.MethodEntry(
    "release.test_program:Pulled",
    "a user's own method",
    Settings,
    search={"pull": fc_tf.LogUniform(1e-3, 1), "batch_size": fc_tf.OneOf((4, 8))},
    min_sources=2,
    trains_extractor=True,
)


class Pulled(fc_tf.Method):
    def build(self):
        self.draws = {"train": fc_tf.Draw(domains=2, size=self.config.batch_size)}
        self.groups["heads"] = fc_tf.Group(self.network.heads.variables, learning_rate=0.01)

    def objective(self, weights, batch, context):
        assert isinstance(batch, fc_tf.Batch) and isinstance(context, fc_tf.Context)
        features = self.features(weights["extractor"], batch.inputs, context)
        supervised = tf.reduce_mean(self.network.losses(weights["heads"], features, batch))
        penalty = context.mean(tf.reduce_mean(tf.square(features)))
        return supervised + self.settings.pull * penalty, {"loss/supervised": supervised}

    def step(self, batches, context):
        update = super().step(batches, context)
        return fc_tf.Update(gradients=update.gradients, metrics=update.metrics)

    def phases(self):
        return [fc_tf.Phase(self.config.steps, [(self.step, 1)], self.draws)]


def test_every_name_is_still_public(answers):
    assert set(answers["public_names"]) <= set(fc_tf.__all__)


def test_the_program_runs():
    small = {"data_dir": "photos", "target": "street", "backbone": "lenet", "image_size": 16}
    loss = fc_tf.learn_loss({**small, "steps": 0, "run_dir": "brier"}, progress=False)
    assert loss == Path("brier/loss.json")
    assert fc_tf.TaylorLoss.load(loss, from_logits=True).coefficients == (
        fc_tf.TaylorLoss(coefficients=None).coefficients
    )
    config = fc_tf.make_config(
        small, method="release.test_program:ENTRY", pull=0.1, steps=60, batch_size=4, export=False
    )
    assert isinstance(config, fc_tf.RunConfig)
    assert (config.channels, config.needs_validation) == (3, False)
    assert fc_tf.make_config(config.flat()) == config
    result = fc_tf.train(dataclasses.replace(config, run_dir="mine"), progress=False)
    assert result["format"] == 1 and result["targets"]["street"]["accuracy"] > 0.9
    with pytest.raises(fc_tf.UserError):
        fc_tf.make_config(steps=-1)


def test_every_flag_is_still_taken(answers):
    for name, typed in answers["flags"].items():
        options, settings = flags.read(importlib.import_module(f"fc_tf.cli.{name}"), typed)
        taken = {*vars(options), *settings}
        assert {flag[2:].partition("=")[0] for flag in typed} <= taken


def test_the_bare_command_keeps_its_defaults_and_its_folder(answers):
    bare = fc_tf.make_config(critic="mlp")
    typed = dict(flag[2:].split("=") for flag in answers["flags"]["train"])
    assert fc_tf.make_config(typed, target="M0") == bare
    assert execute(["--steps=0", "--probes=none", "--noexport"]) == 0
    assert list(Path("runs").glob("rotated_mnist-feature_critic-M0-*/result.json"))
