"""loss.json: a Taylor loss, and the domains it was learned on. Imports no TensorFlow."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from fc_tf.errors import UserError, unknown
from fc_tf.files import read_json, write_json

FORMAT = 1
MOST_ORDER = 12
NAMED_LOSSES = ("ce", "label_smoothing", "sce", "focal", "itl")
SHIPPED = Path(__file__).with_name("itl.json")


def powers(order: int) -> list[tuple[int, int]]:
    """The powers of probability and label in each term. Terms without the first do not train."""
    return [(i, j) for j in range(order) for i in range(1, order - j + 1)]


def brier_coefficients(order: int) -> list[float]:
    """The squared error of the probabilities, up to a constant: a neutral start that trains."""
    terms = {(2, 0): 2.0, (1, 1): -2.0}
    return [0.0, 0.0, *(terms.get(power, 0.0) for power in powers(order))]


def order_of(coefficients: int) -> int:
    """The order that has this many coefficients: two for the centre, then one a term."""
    for order in range(2, MOST_ORDER + 1):
        if 2 + len(powers(order)) == coefficients:
            return order
    raise ValueError(
        f"no order up to {MOST_ORDER} has {coefficients} coefficients (order 4 has 12)"
    )


@dataclass(frozen=True)
class LearnedLoss:
    coefficients: list[float]
    dataset: str
    domains: list[str]

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **asdict(self)})


def find_learned(loss: str) -> LearnedLoss | None:
    """What `--loss` names, or None for a loss with a formula."""
    if loss in NAMED_LOSSES:
        return _read(SHIPPED) if loss == "itl" else None
    if Path(loss).is_dir():
        return _read(Path(loss, "loss.json"))
    if loss.isidentifier() and not Path(loss).exists():
        raise unknown("--loss", loss, NAMED_LOSSES)
    return _read(Path(loss))


def _read(path: Path) -> LearnedLoss:
    content = read_json(path, FORMAT)
    try:
        coefficients = [float(value) for value in list.copy(content["coefficients"])]
        order_of(len(coefficients))
        if not all(abs(value) < 1e30 and math.isfinite(value) for value in coefficients):
            raise ValueError("a coefficient is not finite")
        return LearnedLoss(
            coefficients, str(content["dataset"]), list(map(str, content["domains"]))
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is no valid loss: {cause}; make one with learn_loss") from None
