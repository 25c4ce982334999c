import json

import pytest

from fc_tf.cli import execute
from fc_tf.studies.design import Request, design_study
from fc_tf.training.resolve import make_config
from fc_tf.training.run_folder import RunFolder


@pytest.fixture
def fake_study(tmp_path):
    """Makes a study whose results come from `score(key)`; None leaves that run unfinished."""

    def make(score, settings=None, **request):
        design = design_study(Request(str(tmp_path / "study"), **request), settings or {})
        design.study.record(design.folder)
        for key in design.study.runs():
            if (scores := score(key)) is None:
                continue
            scores = scores if isinstance(scores, dict) else {"accuracy": scores}
            config = make_config(design.run(key).settings)
            folder = RunFolder(design.folder / key.path)
            step_ms = 10 if key.variant == "agg" else 25
            with folder.claim(config.flat(), config.flat(neutral=False)):
                result = {
                    "validation_accuracy": scores.pop("validation", None),
                    "targets": dict.fromkeys(config.target, scores),
                    "timing": {"step_ms": step_ms, "train_seconds": step_ms * 5},
                }
                folder.write_result(result)
        return design.folder

    return make


@pytest.fixture
def report():
    def run(folder, *flags):
        assert execute(["report", f"--study_dir={folder}", *flags]) == 0
        return json.loads((folder / "report.json").read_text())

    return run


@pytest.fixture
def domains(tmp_path):
    """Makes `<domain>/<class>/<image>` folders, and returns the settings that read them."""
    from PIL import Image

    def make(*names):
        root = tmp_path / "data"
        for shade, name in enumerate(names):
            for label in ("cat", "dog"):
                (root / name / label).mkdir(parents=True)
                for index in range(4):
                    image = Image.new("RGB", (8, 8), (shade, index, ord(label[0])))
                    image.save(root / name / label / f"{index}.png")
        return {"data_dir": str(root), "backbone": "lenet"}

    return make
