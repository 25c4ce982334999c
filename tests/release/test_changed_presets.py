"""Work that began under a preset goes on under it, though the preset has changed since."""

import json
import shutil
from pathlib import Path

from fc_tf import make_config
from fc_tf.cli import execute

SMALL = "--dataset=folder --data_dir=photos --backbone=lenet --image_size=16 --steps=0 --noexport"


def test_a_run_is_found_again_in_its_default_folder_or_its_own(capsys):
    for folder in ("", "--run_dir=mine"):
        line = f"train --flagfile=pacs {SMALL} --target=street --probes=none {folder}"
        assert execute([*line.split(), "--defaults=0.1.0"]) == 0
        summary = capsys.readouterr().out
        assert execute(line.split()) == 0
        assert capsys.readouterr().out == summary
    assert len(list(Path("runs").iterdir())) == 1
    assert json.loads(Path("mine/config.json").read_text())["lr_drop_steps"] == []
    assert make_config("pacs").lr_drop_steps == (15000,)


def test_a_study_keeps_its_draws_and_a_new_one_gets_domainbeds(monkeypatch, capsys):
    line = f"sweep --flagfile=domainbed {SMALL} --methods=agg --meta_train_domains=2"
    line += " --targets=street --seeds=0 --study_dir=mine"

    def drawn(name, *more):
        assert execute([*line.split(), "--dry_run", *more]) == 0
        words = capsys.readouterr().out.split()
        return [float(word.partition("=")[2]) for word in words if word.startswith(f"--{name}=")]

    rates = drawn("learning_rate", "--defaults=0.1.0")
    monkeypatch.setattr("fc_tf.studies.sweep.run_in_workers", lambda *_: (end for end in ()))
    assert execute([*line.split(), "--defaults=0.1.0"]) == 0
    assert drawn("learning_rate") == rates and set(drawn("weight_decay")) == {0}

    shutil.rmtree("mine")
    ranges = {"weight_decay": (1e-6, 1e-2), "learning_rate": (1e-5, 3e-4), "batch_size": (8, 45)}
    for name, (low, high) in ranges.items():
        _, *values = drawn(name)
        assert low <= min(values) < 2 * min(values) < max(values) <= high
