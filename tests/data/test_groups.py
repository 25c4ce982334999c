import csv
import re

import pytest
from image_files import scene
from PIL import Image

from fc_tf.cli import execute
from fc_tf.data.benchmark import plan_benchmark


@pytest.fixture
def patients(tmp_path, draw):
    """A label file: each of 12 patients has three images in each of the sites a, b and c."""

    def write(split_of=None):
        lines = ["path,label,domain,patient_id" + (",split" if split_of else "")]
        for site in "abc":
            for number in range(36):
                draw(tmp_path / "data" / f"{site}{number}.png")
                patient = f"{'q' if site == 'c' else 'p'}{number // 3}"
                cells = [f"{site}{number}.png", "xy"[number // 18], site, patient]
                lines.append(",".join(cells + ([split_of(site, number)] if split_of else [])))
        (tmp_path / "data" / "list.csv").write_text("\n".join(lines))
        return tmp_path / "data" / "list.csv"

    return write


def rows_of(benchmark, name, split):
    return [benchmark.dataset.listings[name].rows[row] for row in split.rows]


def test_no_drawn_split_parts_a_patient_even_across_sources(patients, configure, log):
    benchmark = plan_benchmark(configure(patients(), target="c", val_fraction=0.3)).load()
    trained, validated = (
        {
            row.group
            for s in benchmark.sources
            for row in rows_of(benchmark, s.name, getattr(s, part))
        }
        for part in ("train", "val")
    )
    assert (len(trained), len(validated)) == (8, 4)
    (target,) = benchmark.targets
    for half in (target.probe_train, target.probe_test):
        assert len({row.group for row in rows_of(benchmark, "c", half)}) == 6
    assert "share a patient_id" in log.text


def test_near_copies_stay_together_with_no_column(tmp_path, configure):
    for number in range(16):
        folder = tmp_path / "data" / "a" / "xy"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(scene(number, 80, 60))
        picture.save(folder / f"{number}.png")
        picture.resize((60, 45)).save(folder / f"{number}.jpg", quality=95)

    def pictures_held(**settings):
        config = configure(tmp_path / "data", val_fraction=0.5, **settings)
        benchmark = plan_benchmark(config).load()
        return {row.image[:-4] for row in rows_of(benchmark, "a", benchmark.sources[0].val)}

    assert len(pictures_held()) == 8 < len(pictures_held(split_by="image"))


def test_a_group_across_the_users_own_splits_is_named(patients, configure, tmp_path, capsys):
    file = patients(lambda site, number: "test" if (site, number) == ("c", 4) else "train")
    message = "1 group with images in both train and test of c, which flatters its scores: q1"
    assert execute(["inspect", f"--data_dir={file}", f"--out={tmp_path / 'audit.csv'}"]) == 0
    assert message in capsys.readouterr().out
    assert message in plan_benchmark(configure(file, target="c")).load().warnings
    rows = csv.DictReader((tmp_path / "audit.csv").read_text("utf-8-sig").splitlines())
    (row,) = (row for row in rows if row["split"] == "test")
    assert row["group"] == "q1" and "its group is in both train and test" in row["problem"]


def test_a_domain_of_one_group_a_class_is_not_divided_and_says_so(patients, configure, log):
    file = patients()
    file.write_text(re.sub(r",(.),c,q\d+", r",\1,c,only-\1", file.read_text()))
    (target,) = plan_benchmark(configure(file, target="c")).load().targets
    assert (len(target.probe_train), len(target.probe_test)) == (36, 0)
    assert "c has too few groups" in log.text
