"""A trained critic, and its file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fc_tf.adapt.critic import initial_weights
from fc_tf.adapt.outlook import Outlook
from fc_tf.model.head import Array
from fc_tf.utils.files import reading_json, write_json

FORMAT = 1
"""A change to the scene, the loss or the signs needs a new one."""
SHIPPED = Path(__file__).with_name("critic.json")


@dataclass(frozen=True, eq=False)
class Learned:
    weights: dict[str, Array]
    temperature: float
    """Calibrates the logits that its steps give."""
    outlook: Outlook
    command: str = ""
    """That which made it."""

    def save(self, path: Path) -> None:
        def rounded(array: Array) -> object:
            return np.round(np.float64(array), 5).tolist()

        content = {
            "format": FORMAT,
            "command": self.command,
            "temperature": self.temperature,
            "outlook": {name: rounded(value) for name, value in vars(self.outlook).items()},
            "weights": {name: rounded(value) for name, value in self.weights.items()},
        }
        write_json(path, content, indent=None)

    @classmethod
    def load(cls, path: Path = SHIPPED) -> "Learned":
        with reading_json(path, FORMAT) as content:
            shapes = {name: start.shape for name, start in initial_weights(0).items()}
            weights = {
                name: np.array(content["weights"][name], np.float32).reshape(shape)
                for name, shape in shapes.items()
            }
            accuracy, reach, gain = (content["outlook"][k] for k in ("accuracy", "reach", "gain"))
            outlook = Outlook(np.array(accuracy, float), float(reach), np.array(gain, float))
            return cls(weights, float(content["temperature"]), outlook, content["command"])
