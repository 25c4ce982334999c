"""loss.json: a Taylor loss, and the domains it was learned on. Imports no TensorFlow."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fc_tf.data.fingerprint import Fingerprint
from fc_tf.utils.errors import UserError, unknown
from fc_tf.utils.files import naming_damage, read_json, write_json

FORMAT = 1
MAX_ORDER = 12
NAMED_LOSSES = ("ce", "label_smoothing", "sce", "focal", "itl")
SHIPPED = Path(__file__).with_name("itl.json")
_LARGEST = 1e30
"""Training is in float32, where little more than this is infinite."""


def powers(order: int) -> list[tuple[int, int]]:
    """The powers of probability and label in each term. Terms without the first do not train."""
    return [(i, j) for j in range(order) for i in range(1, order - j + 1)]


def brier_coefficients(order: int) -> list[float]:
    """The squared error of the probabilities, up to a constant: a neutral start that trains."""
    terms = {(2, 0): 2.0, (1, 1): -2.0}
    return [0.0, 0.0, *(terms.get(power, 0.0) for power in powers(order))]


def order_of(coefficients: int) -> int:
    """The order that has this many coefficients: two for the centre, then one a term."""
    for order in range(2, MAX_ORDER + 1):
        if 2 + len(powers(order)) == coefficients:
            return order
    raise ValueError(f"no order up to {MAX_ORDER} has {coefficients} coefficients (order 4 has 12)")


@dataclass(frozen=True)
class LearnedLoss:
    coefficients: list[float]
    dataset: str
    domains: list[str]
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """Of the domains, if they are known."""
    penalty: float = 1.0
    source_weights: dict[str, float] = field(default_factory=dict)
    """These two are for `fit`'s heads, and only a search on features learns them."""

    def write(self, path: Path) -> None:
        content = {"format": FORMAT, **asdict(self)}
        if content.pop("fingerprints"):
            content["fingerprints"] = [one.to_json() for one in self.fingerprints]
        if self.penalty == LearnedLoss.penalty and not self.source_weights:
            del content["penalty"], content["source_weights"]
        write_json(path, content)


def names_a_file(loss: str) -> bool:
    """A bare word does so only if it exists, and is not the name of a loss."""
    return loss not in ("", *NAMED_LOSSES) and (not loss.isidentifier() or Path(loss).exists())


def find_learned(loss: str) -> LearnedLoss | None:
    """What `loss` names, or None for a loss with a formula."""
    if loss in NAMED_LOSSES:
        return read_loss(SHIPPED) if loss == "itl" else None
    if not names_a_file(loss):
        raise unknown("`loss`", loss, NAMED_LOSSES)
    path = Path(loss).expanduser()
    return read_loss(path / "loss.json" if path.is_dir() else path)


def read_loss(path: Path) -> LearnedLoss:
    content = read_json(path, FORMAT)
    coefficients, dataset, domains = map(content.get, ("coefficients", "dataset", "domains"))
    try:
        numbers = _list_of("coefficients", coefficients, "numbers", int, float)
        order_of(len(numbers))
        if not all(abs(number) < _LARGEST for number in numbers):
            raise ValueError("a coefficient is not finite")
        if not any(numbers[3:]):
            raise ValueError("every term that has a gradient is zero")
        if not isinstance(dataset, str):
            raise ValueError("dataset must be a name")
        names = _list_of("domains", domains, "names", str)
        penalty, weights = _for_heads(content)
    except ValueError as error:
        raise UserError(f"{path} is no valid loss: {error}; make one with learn_loss") from None
    with naming_damage(path):
        fingerprints = [Fingerprint.from_json(one) for one in content.get("fingerprints", ())]
    return LearnedLoss(list(map(float, numbers)), dataset, names, fingerprints, penalty, weights)


def _for_heads(content: dict[str, Any]) -> tuple[float, dict[str, float]]:
    if not content.keys() & {"penalty", "source_weights"}:
        return LearnedLoss.penalty, {}
    penalty, weights = content.get("penalty"), content.get("source_weights")
    numbers = [penalty, *weights.values()] if isinstance(weights, dict) else [None]
    if not all(isinstance(number, int | float) and 0 < number < _LARGEST for number in numbers):
        raise ValueError("penalty and source_weights must both be given, as positive numbers")
    return content["penalty"], content["source_weights"]


def _list_of(key: str, value: object, what: str, *types: type) -> list[Any]:
    if not isinstance(value, list) or any(type(item) not in types for item in value):
        raise ValueError(f"{key} must be a list of {what}")
    return value
