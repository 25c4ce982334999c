import pytest

import fc_tf
from fc_tf.fitting.descriptions import read_descriptions


@pytest.mark.parametrize(
    "text",
    [
        'name,description\nA-1,"a bolt, bent"\nA-2,\n',
        "\ufeffOur parts\r\n\r\nDescription;Price;NAME\r\na bolt, bent;3; A-1\r\n;;\r\n;4;A-2\r\n",
        "name\tdescription\nA-1\ta bolt, bent\nA-2\n",
        '```csv\nname,description\nA-1,"a bolt, bent"\nA-2,\n```\n',
    ],
)
def test_a_sheet_reads_alike_however_it_was_saved(text, tmp_path):
    (tmp_path / "parts.csv").write_text(text, newline="")
    assert read_descriptions(tmp_path / "parts.csv") == {"A-1": "a bolt, bent", "A-2": ""}


@pytest.mark.parametrize("text", ["cat\ndog\n", "name,price\ncat,3\n", "name,description\n"])
def test_a_sheet_without_descriptions_is_named(text, tmp_path):
    (tmp_path / "parts.csv").write_text(text)
    with pytest.raises(fc_tf.UserError, match=r"parts\.csv"):
        read_descriptions(tmp_path / "parts.csv")
