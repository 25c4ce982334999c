import csv
import shutil

import pytest
from image_files import scene
from PIL import Image, ImageOps

from fc_tf.cli import execute
from fc_tf.data.benchmark import plan_benchmark


@pytest.fixture
def root(tmp_path):
    folders = [
        tmp_path / "data" / domain / split / label
        for domain in "abc"
        for split in ("train", "test")
        for label in ("cat", "dog")
    ]
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for index in range(2):
            Image.fromarray(scene(2 * number + index, 80, 60)).save(folder / f"{index}.png")
    return tmp_path / "data"


def copy(root, source, target):
    (root / target).parent.mkdir(exist_ok=True)
    shutil.copy(root / source, root / target)


def fill(folder, count):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        Image.fromarray(scene(100 + index)).save(folder / f"more{index}.png")


FAULTS = {
    "1 image in both train and test of c": (
        lambda root: copy(root, "c/train/cat/0.png", "c/test/cat/copy.png")
    ),
    "1 image in both cat and dog of a": (
        lambda root: copy(root, "a/train/cat/0.png", "a/train/dog/copy.png")
    ),
    "1 image in both a and c (resized copies)": (
        lambda root: (
            Image.open(root / "c/test/cat/0.png")
            .resize((48, 36))
            .save(root / "a/train/cat/small.jpg", quality=90)
        )
    ),
    "1 image in both train and test of a (altered copies)": (
        lambda root: ImageOps.mirror(Image.open(root / "a/train/cat/0.png")).save(
            root / "a/test/cat/mirrored.png"
        )
    ),
    "1 blank image": lambda root: Image.new("RGB", (9, 9)).save(root / "a/train/cat/black.png"),
    "only a has owl": lambda root: fill(root / "a/train/owl", 2),
    "the source b is missing owl": lambda root: fill(root / "a/train/owl", 2),
    "a is imbalanced: cat has 16": lambda root: fill(root / "a/train/cat", 12),
}


def test_sound_data_raises_no_warning(root, capsys):
    assert execute(["inspect", f"--data_dir={root}", "--target=c"]) == 0
    assert "warning" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("message", FAULTS)
def test_inspect_finds_each_fault_and_training_repeats_it(root, message, capsys, configure):
    FAULTS[message](root)
    assert execute(["inspect", f"--data_dir={root}", "--target=c"]) == 0
    assert message in capsys.readouterr().out
    assert message in " ".join(plan_benchmark(configure(root, target="c")).load().warnings)


def test_the_sheet_has_a_row_an_image_and_the_page_keeps_names_as_text(root, tmp_path):
    copy(root, "a/train/cat/0.png", "a/train/dog/<b>.png")
    (root / "b/train/cat/broken.png").write_text("no image")
    for name in ("audit.csv", "audit.html"):
        assert execute(["inspect", f"--data_dir={root}", f"--out={tmp_path / name}"]) == 0
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text("utf-8-sig").splitlines()))
    assert (len(rows), list(rows[0])) == (
        26,
        ["path", "domain", "split", "label", "problem", "group"],
    )
    troubled = {row["path"].rpartition("/")[2] for row in rows if row["problem"]}
    assert troubled == {"0.png", "<b>.png", "broken.png"}
    page = (tmp_path / "audit.html").read_text()
    assert "data:image/" in page and "&lt;b&gt;.png" in page and "<b>.png" not in page
