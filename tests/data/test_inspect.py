import subprocess
import sys
from pathlib import Path

from fc_tf.cli import execute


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
