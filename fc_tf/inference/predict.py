"""Labels of image files, as a CSV."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fc_tf.core.files import replacing
from fc_tf.inference.embed import feature_batches
from fc_tf.inference.model import Model

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_predictions(model: Model, paths: Sequence[Path], out: Path) -> Counter[str]:
    """Returns how many images got each label."""
    counts: Counter[str] = Counter()
    with (
        replacing(out) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(["path", "label", "probability"])
        for readable, features in feature_batches(model, paths):
            for path, row in zip(readable, model.probabilities(features), strict=True):
                label = model.description.classes[row.argmax()]
                table.writerow([_text(str(path), "./"), _text(label, "'"), f"{row.max():.6f}"])
                counts[label] += 1
    return counts


def _text(cell: str, guard: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula."""
    return guard + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
