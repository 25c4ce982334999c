import itertools
import re
import tempfile
import unicodedata
from pathlib import Path

import layouts
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from image_files import encode, scene
from layouts import LAYOUTS, WITH_SPLITS, Item

from fc_tf.data.benchmark import plan_benchmark
from fc_tf.data.classes import name_key
from fc_tf.data.config import DataConfig
from fc_tf.data.dataset import read as read_dataset
from fc_tf.data.readers import holds_domains, walk
from fc_tf.utils.errors import UserError

PNG = encode(scene(), "PNG")
SPLITS = ("train", "val", "test")
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=8, phases=[Phase.generate]
)


def make_items(domains=("art", "photo"), labels=("cat", "dog", "owl"), counts=(2,), name="img"):
    places = zip(itertools.product(domains, labels, SPLITS), itertools.cycle(counts))
    rows = [place for place, count in places for _ in range(count)]
    return [Item(*row, f"{name}_{number:04d}") for number, row in enumerate(rows)]


ITEMS = make_items()
# A tail of several scripts keeps names clear of words with a meaning, such as `train` or `images`.
words = st.from_regex(r"[kqzKQZ][a-cA-C0-9éß猫 ,;'&(+.-]{0,6}[xéÖ猫]", fullmatch=True)
names = st.lists(words, min_size=2, max_size=4, unique_by=name_key)
trees = st.builds(
    make_items, names, names, st.lists(st.integers(1, 3), min_size=1, max_size=5), words
).filter(lambda items: {i.domain for i in items}.isdisjoint(i.label for i in items))


def write(files, root):
    return layouts.write(files, root, lambda item: PNG)


def as_rows(labelled):
    return sorted(
        (row.domain, row.label, row.split, re.findall(r"_(\d{4})", Path(row.image).name)[-1])
        for row in labelled.rows
        if Path(row.image).is_file()
    )


def expected(items, has_splits=True):
    return sorted((i.domain, i.label, i.split if has_splits else "train", i.id[-4:]) for i in items)


def read(path, **flags):
    return read_dataset(config=DataConfig(**{"dataset": "folder", "data_dir": str(path), **flags}))


@pytest.mark.parametrize("layout", LAYOUTS)
@seeded
@given(trees)
def test_any_tree_in_any_layout_reads_back_as_the_same_rows(layout, items):
    with tempfile.TemporaryDirectory() as root:
        labelled = read(write(LAYOUTS[layout](items), root))
        assert as_rows(labelled) == expected(items, layout in WITH_SPLITS)
        assert not labelled.warnings


@settings(seeded, max_examples=60)
@given(
    trees,
    st.permutations(["Path", "label", "DOMAIN", "split", "notes"]),
    st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
            "quoting": st.sampled_from([0, 1]),
        }
    ),
    st.sampled_from(["", "\ufeff", 'My "best images\n\n']),
    st.sampled_from(["images/{id}.png", ".\\images\\{id}.png", "{id}", "C:/old/images/{id}.PNG"]),
    st.sampled_from(["", 'a "note", with; all\tkinds|', "two\nlines"]),
)
def test_a_table_reads_the_same_however_it_is_saved(items, header, dialect, start, path, note):
    newline = dialect["lineterminator"][0]

    def row(item):
        cells = {"path": item.at(path), "notes": note.replace("\n", newline), **item._asdict()}
        return [cells[column.lower()] for column in header]

    table = start + layouts.sheet([header, *map(row, items)], **dialect)
    with tempfile.TemporaryDirectory() as root:
        write(layouts.images(items, "images/{id}.png") | {"labels.csv": table}, root)
        assert as_rows(read(root)) == as_rows(read(Path(root, "labels.csv"))) == expected(items)


@settings(seeded, max_examples=150)
@given(st.sampled_from(["hugging_face_csv", "json_list", "label_studio_json", "coco"]), st.data())
def test_a_damaged_label_file_is_read_or_refused_in_one_line(layout, data):
    files = LAYOUTS[layout](make_items(labels=("cat", "dog"), counts=(1,)))
    name, text = next((name, text) for name, text in files.items() if isinstance(text, str))
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 30))
    files[name] = (
        text[:at] + data.draw(st.text('",:[]{}\n\0\\1a ', max_size=3)) + text[at + length :]
    )
    with tempfile.TemporaryDirectory() as root:
        try:
            assert read(write(files, root)).rows
        except UserError as error:
            assert root in str(error)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_source_in_any_layout(tmp_path, layout):
    items = [item for item in ITEMS if item.domain == "art"]
    root = write(LAYOUTS[layout](items), tmp_path)
    labelled = read_dataset(
        images=str(root / "art" if (root / "art").is_dir() and layout != "lists" else root)
    )
    rows = [row[1:] for row in expected(items, layout in WITH_SPLITS)]
    assert [row[1:] for row in as_rows(labelled)] == rows


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bare_path_with_domains_is_known_as_such(tmp_path, layout):
    assert holds_domains(write(LAYOUTS[layout](ITEMS), tmp_path))


@pytest.mark.parametrize("pattern", ["{label}", "{split}/{label}", "{label}/images"])
def test_a_bare_path_with_classes_is_known_as_such(tmp_path, pattern):
    assert not holds_domains(write(layouts.folders(pattern)(ITEMS), tmp_path))


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("roboflow", "photo/train/_classes.csv"),
        ("hugging_face_csv", "metadata.csv"),
        ("hugging_face_lines", "photo/test/metadata.jsonl"),
        ("json_list", "images.json"),
        ("lists", "photo_train.txt"),
        ("label_studio_csv", "export.csv"),
    ],
)
def test_one_label_file_leads_to_the_others(tmp_path, layout, file):
    root = write(LAYOUTS[layout](ITEMS), tmp_path)
    labelled = read(root / file, dataset="manifest", target=("photo",))
    assert as_rows(labelled) == expected(ITEMS, layout in WITH_SPLITS)


def test_splits_of_classes_are_one_domain(tmp_path):
    root = write(layouts.folders("{split}/{label}")(ITEMS), tmp_path / "pets")
    labelled = read(root)
    assert as_rows(labelled) == expected(item._replace(domain="pets") for item in ITEMS)
    assert labelled.layout == f"read {root} as <split>/<class>/<image>"


def test_accents_match_however_they_are_composed(tmp_path):
    files = layouts.hugging_face_csv(make_items(name="café"))
    files = {unicodedata.normalize("NFD", name): content for name, content in files.items()}
    assert as_rows(read(write(files, tmp_path))) == expected(ITEMS, has_splits=False)


def test_levels_in_doubt_are_settled_by_a_flag(tmp_path):
    items = make_items(domains=("art_day", "art_night", "photo_day", "photo_night"))
    files = {item.at("{domain}/{label}/{id}.png").replace("_", "/", 1): item for item in items}
    root = write(files, tmp_path)
    with pytest.raises(UserError, match=r"`layout=domain/\*/class`"):
        read(root)
    merged = [item._replace(domain=item.domain.partition("_")[0]) for item in items]
    assert as_rows(read(root, layout="domain/*/class")) == expected(merged, has_splits=False)


def table(tmp_path, header, row):
    lines = [header, *(row(item) for item in ITEMS)]
    return write(layouts.images(ITEMS, "{id}.png") | {"a.csv": "\n".join(lines)}, tmp_path)


def test_columns_in_doubt_are_named_with_their_flag(tmp_path):
    root = table(tmp_path, "image,animal,style", lambda i: i.at("{id},{label},{domain}"))
    with pytest.raises(UserError, match="of 'animal', 'style'; name it with `label_column`"):
        read(root)
    labelled = read(root, label_column="Animal", domain_column="style")
    assert as_rows(labelled) == expected(ITEMS, has_splits=False)


@pytest.mark.parametrize(
    ("yes", "no"), [("1e0", "0e0"), ("TRUE", "FALSE"), ("1", ""), ("1.00", "0")]
)
def test_one_hot_cells_in_any_spelling(tmp_path, yes, no):
    def row(item):
        cells = (yes if item.label == label else no for label in ("cat", "dog", "owl"))
        return ",".join([item.id, item.domain, *cells])

    root = table(tmp_path, "image,domain,cat,dog,owl", row)
    assert as_rows(read(root)) == expected(ITEMS, has_splits=False)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("n/a,0", "line 5: 'n/a' under 'cat' is neither 0 nor 1"),
        ("1,1", "line 5: .* several labels"),
    ],
)
def test_a_wrong_one_hot_row_is_named(tmp_path, cells, message):
    def row(item):
        return f"{item.id},{cells if item is ITEMS[3] else '1,0' if item.label == 'cat' else '0,1'}"

    with pytest.raises(UserError, match=message):
        read(table(tmp_path, "image,cat,dog", row))


@pytest.mark.parametrize("closing", [None, 20])
def test_a_quote_that_hides_rows_is_named(tmp_path, closing):
    def row(item):
        note = {3: '"big', closing: '5" wide'}.get(ITEMS.index(item), "")
        return item.at("{id}.png,{label},{domain},") + note

    with pytest.raises(UserError, match="line 5: a quote opens a cell and does not close"):
        read(table(tmp_path, "path,label,domain,notes", row))


def test_images_that_no_row_labels_are_counted(tmp_path):
    files = layouts.hugging_face_csv(ITEMS[1:]) | layouts.images(ITEMS[:1], "images/{id}.png")
    (warning,) = read(write(files, tmp_path)).warnings
    assert "ignored 1 image, as no label file lists them" in warning and "img_0000" in warning


def test_class_folders_win_over_a_stale_table_with_a_warning(tmp_path):
    stale = [item._replace(label="dog") if item is ITEMS[0] else item for item in ITEMS]
    rows = [[f"{item.id}.png", item.label] for item in stale]
    files = LAYOUTS["plain"](ITEMS) | {"old.csv": layouts.sheet([["file", "label"], *rows])}
    labelled = read(write(files, tmp_path))
    assert as_rows(labelled) == expected(ITEMS, has_splits=False)
    assert "old.csv labels 1 image otherwise" in labelled.warnings[0]


def test_a_lone_class_is_refused(tmp_path, configure):
    files = layouts.images(ITEMS, "{domain}/Training_Input/{id}.png")
    with pytest.raises(UserError, match="only one class, Training_Input"):
        plan_benchmark(configure(write(files, tmp_path / "data"), target="photo"))


@pytest.mark.parametrize("names", ["cat\ndog\nowl\n", '["cat", "dog", "owl"]'])
def test_numbered_classes_can_be_named(tmp_path, names):
    numbered = [i._replace(label=str(["cat", "dog", "owl"].index(i.label))) for i in ITEMS]
    root = write(layouts.lists(numbered), tmp_path / "data")
    assert as_rows(read(root)) == expected(numbered)
    (tmp_path / "names").write_text(names)
    assert as_rows(read(root, class_names=str(tmp_path / "names"))) == expected(ITEMS)


@pytest.mark.parametrize("to", ["..", "../..", "."])
def test_a_link_back_up_is_skipped_and_named(tmp_path, to):
    root = write(LAYOUTS["plain"](ITEMS), tmp_path)
    (root / "art/cat/up").symlink_to(to)
    labelled = read(root)
    assert as_rows(labelled) == expected(ITEMS, has_splits=False)
    assert f"skipped the link {root}/art/cat/up" in labelled.warnings[0]


def test_classes_that_differ_in_case_warn_and_can_be_kept_apart(tmp_path):
    root = write(LAYOUTS["plain"](make_items(labels=("A", "a", "b"))), tmp_path)
    warning = read(root).partition().warnings[0]
    assert "'A' and 'a' are read as one class; `match_classes=exact`" in warning
    exact = read(root, match_classes="exact").partition()
    assert (exact.sources.classes, exact.warnings) == (("A", "a", "b"), ())


@pytest.mark.parametrize(
    ("domains", "labels", "target", "message"),
    [
        (("a", "b"), ("caf\udce9", "dog"), "b", r"caf\\xe9 in .* is not UTF-8"),
        (("a", "none"), ("cat", "dog"), "none", "a domain is named 'none'"),
        (("a", "b", "a,b", "c"), ("cat", "dog"), "a,b", "read 'a,b' as a list"),
    ],
)
def test_names_that_flags_or_models_cannot_hold(
    tmp_path, configure, domains, labels, target, message
):
    root = write(LAYOUTS["plain"](make_items(domains, labels)), tmp_path / "data")
    with pytest.raises(UserError, match=message):
        read_dataset(config=configure(root, target=target))


def test_the_limits_on_nesting_and_rows(tmp_path):
    deep = write({"a/" * (walk.MAX_DEPTH + 1) + "0.png": ITEMS[0]}, tmp_path / "deep")
    with pytest.raises(UserError, match="over the limit of 32 folders deep"):
        read(deep)
    write({"long.csv": "path,label\n" + "a,b\n" * 2_000_001, "deep.json": "[" * 100_000}, tmp_path)
    with pytest.raises(UserError, match="over the limit of 2,000,000 rows"):
        read(tmp_path / "long.csv")
    with pytest.raises(UserError, match="nested too deeply"):
        read(tmp_path / "deep.json")
