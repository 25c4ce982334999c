import csv
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from fc_tf.data.readers.tables import read_table
from fc_tf.utils.sheets import write_sheet

PIECES = [*"+-=@'\",;|\t\n\r \\5é猫\udce9", "./", "\r\n", "\\udce9", "\\u005c", "u005c", "a"]
texts = st.lists(st.sampled_from(PIECES), min_size=1).map("".join).map(str.strip).filter(bool)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.lists(texts, min_size=3, max_size=3), min_size=1, max_size=4))
@example([["-3.jpg", "+5", "'+5"], ["caf\udce9.jpg", "two\r\nlines", "'tis"]])
def test_a_sheet_reads_back_as_it_was_given_and_holds_no_formula(rows):
    with tempfile.TemporaryDirectory() as folder:
        write_sheet(file := Path(folder, "a.csv"), ["path", "label", "predicted"], rows)
        assert [record.cells for record in read_table(file, lambda cell: False).records] == rows
        with file.open(encoding="utf-8", newline="") as stream:
            assert not any(cell[0] in "=+-@" for row in csv.reader(stream) for cell in row)
