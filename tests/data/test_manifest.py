import pytest

from fc_tf.data.benchmark import load_targets
from fc_tf.data.dataset import read
from fc_tf.utils.errors import UserError

HEADER = "path,label,domain,split\n"
CLEAN = HEADER + "x/0.png,cat,a,train\nx/1.png,dog,a,val\nx/2.png,cat,b,\n"


@pytest.fixture
def manifest(tree, configure):
    def write(text, encoding="utf-8"):
        file = tree("x") / "list.csv"
        file.write_bytes(text.encode(encoding))
        return configure(file, dataset="manifest")

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My images,,,\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace(HEADER, HEADER.title()).replace(",val", ",Validation"),
        CLEAN + HEADER + "./x/0.png,cat,A,train\n",
        "note,domain,label,path,split\n,b,cat,x/2.png\n"
        '"1, 2",a,dog,x/1.png,val\n,a,cat,x/0.png,train',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, manifest, text):
    folder = tmp_path / "data" / "x"
    assert {
        domain.name: [(r.image, r.label, r.split) for r in domain.rows]
        for domain in read(config=manifest(text)).listings.values()
    } == {
        "a": [(f"{folder}/0.png", "cat", "train"), (f"{folder}/1.png", "dog", "val")],
        "b": [(f"{folder}/2.png", "cat", "train")],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a shopping list\n", "needs a header row"),
        (HEADER, "lists no images"),
        ("path,label,domain,Label\n", "two label columns"),
        (CLEAN + "x/3.png,cat,a,tset", "line 5: unknown split 'tset'; did you mean 'test'"),
        (CLEAN + "x/3.png,cat,a,", "line 5: no split"),
        (CLEAN + "x/3.png,cat, big,a,train", "line 5: more cells"),
        (CLEAN + "x/0.png,cat,a,test", "lines 2 and 5"),
        (CLEAN.replace("x/", "y/"), "relative to the label file"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_line(manifest, text, message):
    with pytest.raises(UserError, match=message):
        read(config=manifest(text))


def test_another_encoding_is_refused(manifest):
    with pytest.raises(UserError, match="save it as CSV UTF-8"):
        read(config=manifest(CLEAN.replace("cat", "café"), "cp1252"))


def test_a_missing_file_is_named_and_skipped(manifest, log):
    _, target = load_targets(manifest(CLEAN + "x/gone.png,cat,b,"))
    assert len(target.test) == 1
    assert "gone.png: No such file" in log.text


def test_a_corrected_label_is_not_hidden_by_the_cache(tmp_path, manifest):
    config = manifest(CLEAN)
    _, before = load_targets(config)
    (tmp_path / "data" / "list.csv").write_text(CLEAN.replace("cat,b", "owl,b"))
    _, after = load_targets(config)
    assert (before.classes, after.classes) == (("cat",), ("owl",))
    assert before.test.key == after.test.key
