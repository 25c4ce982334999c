import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fc_tf
from fc_tf.utils import files
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.outputs import CARD, Output


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, text="x"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save_model(output, text):
    with output.writing() as scratch:
        for name in (CARD, "saved_model.pb", "variables/variables.index", "report.json"):
            put(scratch / name, text)


@pytest.mark.parametrize("exchanges", [True, False])
def test_a_model_replaces_the_one_that_it_was_made_from(exchanges, monkeypatch):
    if not exchanges:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    save_model(Output.model_folder("m", False), "old")
    put("m/to_label.csv", "path,label,predicted\na.png,,cat\n")
    save_model(Output.model_folder("m", True, inputs=["m"]), "new")
    assert Path("m/saved_model.pb").read_text() == "new"
    assert os.listdir() == ["m"] and not Path("m/to_label.csv").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "mine"),
        ("assets.extra/tf_serving_warmup_requests", "mine"),
        ("to_label.csv", "path,label,predicted\na.png,dog,cat\n"),
        ("to_label.csv", "path;label;predicted\na.png;dog;cat\n"),
    ],
)
def test_what_a_user_adds_while_the_work_runs_is_kept(name, text):
    save_model(Output.model_folder("m", False), "old")
    output = Output.model_folder("m", True)
    put(f"m/{name}", text)
    with pytest.raises(UserError, match=name):
        save_model(output, "new")
    assert Path("m", name).read_text() == text and Path("m/saved_model.pb").read_text() == "old"
    assert os.listdir() == ["m"]


@pytest.mark.parametrize(
    ("make", "out", "message"),
    [
        (Output.file, "photos/cat/1.png", "an input"),
        (Output.file, "link.csv", "an input"),
        (Output.file, "run/result.json", "the run"),
        (Output.file, "run/checkpoints/best.npz", "the run"),
        (Output.file, "m/variables/variables.index", "the model"),
        (Output.model_folder, "run/export", "the run"),
        (Output.model_folder, "gs://bucket/model", "is a URL"),
    ],
)
def test_overwrite_has_limits(make, out, message):
    for path in ("photos/cat/1.png", "labels.csv", "run/config.json", "run/result.json"):
        put(path)
    Path("link.csv").symlink_to("labels.csv")
    save_model(Output.model_folder("m", False), "old")
    with pytest.raises(UserError, match=message):
        make(out, True, inputs=["photos", "labels.csv"])


@pytest.mark.parametrize("out", ["photos/predictions.csv", "run/scores.json", "x" * 250 + ".csv"])
def test_an_earlier_output_may_lie_among_the_inputs(out):
    for path in (out, "run/config.json", "run/result.json"):
        put(path)
    Path(out).write_text('{"format": 1}')
    with Output.file(out, True, inputs=["photos", "run"]).writing() as scratch:
        scratch.write_text("new")
    assert Path(out).read_text() == "new"


def test_of_writers_at_once_one_wins_and_the_others_are_told():
    outputs = [Output.model_folder("m", False) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(save_model, output, str(i)) for i, output in enumerate(outputs)]
    (winner,) = (str(i) for i, attempt in enumerate(tries) if not attempt.exception())
    assert sum(isinstance(attempt.exception(), UserError) for attempt in tries) == 7
    assert {path.read_text() for path in Path().rglob("*") if path.is_file()} == {winner}


def test_a_killed_writer_leaves_the_old_file_and_the_next_one_no_stray():
    put("out.csv", "old")
    program = (
        "import os; from fc_tf.utils.outputs import Output\n"
        "with Output.file('out.csv', True).writing() as s: s.write_text('half'); os._exit(9)"
    )
    root = str(Path(files.__file__).parents[2])
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": root})
    assert Path("out.csv").read_text() == "old" and len(os.listdir()) > 1
    with Output.file("out.csv", True).writing() as scratch:
        scratch.write_text("new")
    assert os.listdir() == ["out.csv"]


def test_a_full_disk_is_one_line_and_keeps_the_old_file():
    put("out.csv", "old")
    with pytest.raises(RunFailed, match="disk is full"), Output.file("out.csv", True).writing():
        Path("/dev/full").write_text("new")
    assert os.listdir() == ["out.csv"] and Path("out.csv").read_text() == "old"


def test_a_refusal_names_the_keyword_that_the_caller_used():
    put("mine/notes.txt")
    with pytest.raises(UserError, match="give another `path`") as refusal:
        fc_tf.load("resnet18", weights="random", image_size=16).save("mine")
    assert refusal.value.param == "path"


def test_a_label_file_inside_the_data_is_not_replaced_but_an_earlier_result_is(tmp_path):
    (tmp_path / "labels.json").write_text('{"a.png": "dog"}')
    (tmp_path / "scores.json").write_text('{\n "format": 1}')
    Output.file(tmp_path / "scores.json", True, [tmp_path])
    with pytest.raises(UserError, match="would replace an input"):
        Output.file(tmp_path / "labels.json", True, [tmp_path])


def test_the_working_folder_is_not_replaced_by_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="a new folder inside it"):
        Output.model_folder(".", False)


def test_a_users_file_among_a_models_assets_is_kept(tmp_path):
    for file in (tmp_path / "m" / CARD, tmp_path / "m" / "assets" / "notes.docx"):
        file.parent.mkdir(parents=True)
        file.touch()
    with pytest.raises(UserError, match=r"holds assets/notes\.docx"):
        Output.model_folder(tmp_path / "m", True)
