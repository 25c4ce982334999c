"""What a SavedModel of ours says about itself. Imports no TensorFlow."""

from dataclasses import asdict, dataclass
from pathlib import Path

from fc_tf.core.errors import UserError
from fc_tf.core.files import read_json, write_json

FORMAT = 1
FILE = Path("assets.extra", "fc_tf.json")
"""TensorFlow leaves assets.extra/ to the application."""


@dataclass(frozen=True)
class Description:
    image_size: int
    classes: tuple[str, ...] = ()
    """The order of `probabilities`. Empty where there is no classifier."""

    def write(self, export: Path) -> None:
        write_json(export / FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, export: Path) -> "Description":
        match read_json(export / FILE, FORMAT):
            case {"image_size": int(size), "classes": list(classes)}:
                return cls(size, tuple(classes))
        raise UserError(f"{export / FILE} is damaged; export the model again")


def is_export(path: Path) -> bool:
    return (path / FILE).is_file()
