"""A flag that was typed is honoured, or warned about."""

import importlib

import pytest

from fc_tf.cli import execute


@pytest.fixture
def warned(monkeypatch, capsys):
    def run(line):
        command = importlib.import_module(f"fc_tf.cli.{line.split()[0]}")
        monkeypatch.setattr(command, "run", lambda options, settings: None)
        assert execute(line.split()) == 0
        return [text.split()[1] for text in capsys.readouterr().err.splitlines()]

    return run


@pytest.mark.parametrize(
    ("line", "flag", "under_which_it_acts"),
    [
        ("train --smoothing=0.2", "--smoothing", "--loss=label_smoothing"),
        ("train --momentum 0.5", "--momentum", "--optimizer=sgd"),
        ("train --ema_decay=0.9", "--ema_decay", "--averaging=ema"),
        ("train --crop_padding=1", "--crop_padding", "--augment=shift"),
        ("train --method=d_mtae --learning_rate=1", "--learning_rate", "--method=agg"),
        ("train --coral_weight=2", "--coral_weight", "--method=coral"),
        ("train --method=coral --meta_train_domains=2", "--meta_train_domains", "--method=agg"),
        ("sweep --methods=agg --smoothing=0.2", "--smoothing", "--methods=agg,label_smoothing"),
        ("sweep --methods=untouched --steps=9", "--steps", "--methods=agg,untouched"),
        ("sweep --methods=agg --variants=mine:steps=1", "--variants", "--methods=mine"),
        ("sweep --seed=4", "--seed", ""),
        ("learn_loss --learning_rate=1", "--learning_rate", ""),
        ("evaluate --init_from=run", "--init_from", ""),
        ("inspect --noexport", "--export", ""),
    ],
)
def test_a_flag_that_does_nothing_is_named(line, flag, under_which_it_acts, warned):
    assert warned(line) == [flag]
    if under_which_it_acts:
        assert warned(f"{line} {under_which_it_acts}") == []


@pytest.mark.parametrize("command", ["train --method=agg", "sweep", "learn_loss", "evaluate"])
def test_a_preset_may_hold_flags_for_others(command, warned):
    name, *flags = command.split()
    assert warned(" ".join([name, "--flagfile=rotated_mnist", *flags])) == []
