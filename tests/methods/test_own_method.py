import importlib
import inspect
import json
import re
import shlex
from pathlib import Path

import fc_tf
from fc_tf import methods
from fc_tf.cli import execute

GUIDE = (Path(__file__).parents[2] / "docs" / "own-method.md").read_text(encoding="utf-8")
SMALL_RUN = "--steps=20 --log_every=10 --batch_size=4 --sources=M15,M30 --probes=none --noexport"


def test_the_guides_method_trains_and_obeys_its_own_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, code in re.findall(r"^`(\S+\.py)` .*?```python\n(.*?)```", GUIDE, re.S | re.M):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(code, encoding="utf-8")
        (names,) = re.findall(r"^from fc_tf\S* import (.*)", code, re.M)
        assert set(names.split(", ")) <= set(fc_tf.__all__)
    monkeypatch.syspath_prepend(tmp_path)
    (command,) = re.findall(r"```sh\nfc-tf (.*?)```", GUIDE, re.S)
    arguments = shlex.split(f"{command} {SMALL_RUN}")

    def last_penalty(run_dir):
        lines = Path(run_dir, "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return json.loads(lines[-1])["loss/penalty"]

    assert execute(arguments) == 0
    assert execute([*arguments, "--short_weight=0", "--run_dir=runs/off"]) == 0
    assert "--short_weight=0.1" in Path("runs/short/flags.cfg").read_text(encoding="utf-8").split()
    assert last_penalty("runs/short") < last_penalty("runs/off") / 2


def test_the_examples_that_the_guide_points_to_use_public_names_only():
    public = {name: getattr(home, name) for home in (fc_tf, methods) for name in home.__all__}
    examples = re.findall(r"\[`(\w+)\.py`\]\S+ \|$", GUIDE, re.M)
    assert len(examples) > 4
    for example in map(importlib.import_module, (f"fc_tf.methods.{name}" for name in examples)):
        for names in re.findall(r"^from fc_tf\S* import (.*)", inspect.getsource(example), re.M):
            for name in names.split(", "):
                assert public[name] is getattr(example, name)
    assert all(f"`{name}" in GUIDE for name in methods.__all__)
