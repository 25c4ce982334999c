import csv
import os
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fc_tf.cli import execute
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.walk import Listing, find_images
from fc_tf.model import embed
from fc_tf.model.model import Model
from fc_tf.model.predictions import write_predictions
from fc_tf.utils.errors import Interrupted, UserError
from fc_tf.utils.files import locked
from fc_tf.utils.outputs import Output

OUT = Path("out.csv")


@pytest.fixture
def model(tiny, tmp_path, monkeypatch, paint):
    """With 20 files in `photos`, of which one is broken, in five chunks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed, "_MAX_IMAGES", 4)
    paint(Path("photos/a"), "red", 10)
    paint(Path("photos/b"), "blue", 10)
    Path("photos/a/1.png").write_text("broken")
    return tiny("keras")[0]


def predict(model, stop_after=None, **columns):
    """Returns how many chunks went through the network."""
    chunks, features = 0, Model.features

    def counting(*arguments, **options):
        nonlocal chunks
        if chunks == stop_after:
            raise KeyboardInterrupt
        chunks += 1
        return features(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, closing(Listing(Path("photos"))) as images:
        patch.setattr(Model, "features", counting)
        write_predictions(model, images, Output.file(OUT, overwrite=True), **columns)
    return chunks


def interrupt(model):
    with pytest.raises(Interrupted):
        predict(model, stop_after=3)
    assert not OUT.exists()
    (journal,) = Path().glob(".partial-*")
    return journal


def assert_is_as_if_unbroken(model, **columns):
    resumed = OUT.read_bytes()
    assert sorted(os.listdir()) == ["out.csv", "photos"]
    assert predict(model, **columns) >= 5
    assert OUT.read_bytes() == resumed


def test_the_command_writes_what_python_gives(model, tiny):
    flags = f"--model={tiny('keras')[1]} --images=photos --out={OUT} --details --probabilities"
    assert execute(["predict", *flags.split()]) == 0
    expected = model.predict("photos", details=True, probabilities=True).dropna(subset="label")
    with OUT.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == list(expected) and list(expected)[-3:] == ["p:a", "p:b", "p:c"]
    assert [[row["path"], row["label"]] for row in rows] == expected.iloc[:, :2].values.tolist()
    np.testing.assert_allclose([float(row["p:b"]) for row in rows], expected["p:b"], atol=1e-6)


def test_it_resumes_and_names_the_skipped_file_again(model, monkeypatch):
    interrupt(model)
    skipped = []
    monkeypatch.setattr(embed.log, "warning", lambda _, outcome: skipped.append(str(outcome)))
    assert predict(model) == 2
    assert len(skipped) == 1 and "a/1.png" in skipped[0]
    assert_is_as_if_unbroken(model)


@pytest.mark.parametrize("ending", [b"", b"\0" * 9 + b"\n"])
def test_a_torn_line_is_done_again(model, ending):
    journal = interrupt(model)
    journal.write_bytes(journal.read_bytes()[:-9] + ending)
    assert predict(model) == 3
    assert_is_as_if_unbroken(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("photos/a/5.png").write_bytes(Path("photos/b/0.png").read_bytes()),
        lambda: Path("photos/a/5.png").unlink(),
        lambda: Path("photos/a/55.png").write_bytes(Path("photos/b/0.png").read_bytes()),
    ],
    ids=["replaced", "deleted", "added"],
)
def test_rows_are_kept_only_up_to_a_file_that_changed(model, change):
    interrupt(model)
    change()
    assert predict(model) == -(-len(find_images(Path("photos"))) // 4) - 1
    assert_is_as_if_unbroken(model)


@pytest.mark.parametrize("other", ["head", "threshold", "decoding", "engine", "columns"])
def test_rows_of_another_model_or_other_flags_are_never_used(model, other):
    interrupt(model)
    columns = {"details": True} if other == "columns" else {}
    model = {
        "head": replace(model, head=model.head.scaled(2)),
        "threshold": model.accepting(0.5, min_accuracy=0.9),
        "decoding": replace(model, preprocess=Preprocess(8, bands=(1,))),
        "engine": model.on_engine("litert"),
    }.get(other, model)
    assert predict(model, **columns) == 5
    assert_is_as_if_unbroken(model, **columns)


def test_a_second_writer_is_refused(model):
    with locked(Path(f".partial-rows-lock-{OUT}")), pytest.raises(UserError, match="in use"):
        predict(model)


def test_memory_does_not_grow_with_the_images(model, monkeypatch):
    monkeypatch.setattr(embed, "_MAX_IMAGES", 32)
    monkeypatch.setattr(Model, "features", lambda self, pixels, keep: np.ones((len(pixels), 144)))

    def peak(more):
        for index in more:
            os.link("photos/b/0.png", f"photos/{index:0200}.png")
        tracemalloc.start()
        try:
            predict(model)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = peak(range(200)), peak(range(200, 2200))
    assert many - few < 2000 * 100  # Their names alone would take 2.5 times that.


@pytest.mark.parametrize("root", [".", "a", "a-b.png"])
def test_a_listing_is_in_the_order_of_paths(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a/z.png", "a-b.png", "a.png", "a/b/c.png", "B.png", "é.png", "\udc80.png", "😀.png"]
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.touch()
    expected = [str(path) for path in sorted(map(Path, names)) if path.is_relative_to(root)]
    with closing(Listing(Path(root))) as listing:
        assert (list(listing), len(listing)) == (expected, len(expected))
