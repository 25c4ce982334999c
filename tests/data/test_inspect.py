import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fc_tf.cli import execute
from fc_tf.data.benchmark import plan_benchmark


def test_inspect_lists_domains_classes_and_problems(tree, capsys):
    root = tree("a/train/cat", "a/train/dog", "a/val/cat", "b/Cat", "b/dog", "c/cat", "c/owl")
    (root / "b/dog/broken.jpg").write_text("no image")
    (root / "b/yak").mkdir()
    assert execute(["inspect", f"--data_dir={root}", "--target=c", "--image_size=32"]) == 0
    report = capsys.readouterr().out
    assert [line.split() for line in report.splitlines()[:4]] == [
        ["domain", "role", "classes", "images", "train", "val", "test", "unreadable"],
        ["a", "source", "2", "12", "8", "4", "0", "0"],
        ["b", "source", "2", "8", "8", "0", "0", "1"],
        ["c", "target", "2", "8", "8", "0", "0", "0"],
    ]
    assert "share one head" in report
    assert "c gets probes only: no source has owl" in report
    assert "a: cat 8, dog 4" in report
    assert f"{root}/b/dog/broken.jpg: not an image" in report
    assert f"{root}/b/yak is empty" in report


def test_inspect_imports_no_tensorflow(tree):
    script = (
        "import sys; from fc_tf.cli import execute; "
        "sys.exit(execute(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "inspect", f"--data_dir={tree('a/cat')}"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 0


@pytest.mark.parametrize("flag", ["images", "data_dir"])
def test_plain_class_folders_are_one_source(tree, capsys, flag):
    assert execute(["inspect", f"--{flag}={tree('cat', 'dog')}"]) == 0
    assert "data: cat 4, dog 4" in capsys.readouterr().out


def test_what_decoding_drops_is_told_once_with_its_count(tmp_path, draw, configure, capsys):
    for number in range(6):
        path = tmp_path / "data" / "ab"[number % 2] / "xyz"[number // 2] / "stack.tif"
        pages = [Image.fromarray(draw(path, seed)) for seed in (number, 10 + number)]
        pages[0].save(path, save_all=True, append_images=pages[1:])
    message = "6 images with several pages"
    assert execute(["inspect", f"--data_dir={tmp_path / 'data'}"]) == 0
    assert capsys.readouterr().out.count(message) == 1
    for _ in ("decoded", "cached"):
        (warning,) = plan_benchmark(configure(tmp_path / "data", target="b")).load().warnings
        assert message in warning
    second = plan_benchmark(configure(tmp_path / "data", target="b", frame=2)).load()
    assert not second.warnings
    np.testing.assert_array_equal(second.targets[0].test.read()[-1], pages[1])
