"""Where an export goes, and what goes with it. Nothing of the training images does."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fc_tf.export import export, find_format
from fc_tf.model import storage
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import write_text
from fc_tf.utils.outputs import Output
from fc_tf.utils.paths import AnyPath, local_path

LABELS = ".labels.txt"


class Deployment:
    """Making one checks `out` and the format's `options`, so do that before any long work."""

    def __init__(
        self,
        format: str,
        out: AnyPath,
        overwrite: bool = False,
        inputs: Sequence[AnyPath] = (),
        **options: Any,
    ) -> None:
        self.format, self.options = format, options
        writer = find_format(format)
        for name in options.keys() - inspect.signature(writer.write).parameters.keys():
            raise UserError(f"`format={format}` has no `{name}`; leave it out")
        suffix = getattr(writer, "SUFFIX", "")
        path = local_path(out or f"exported{suffix}", "out")
        if hasattr(writer, "place"):
            path, overwrite = writer.place(path), False
        if suffix and path.suffix != suffix:
            raise UserError(
                f"`format={format}` writes one file; give an `out` that ends in {suffix}"
            )
        self.output = (Output.file if suffix else Output.model_folder)(path, overwrite, inputs)
        self.labels = Output.file(f"{path}{LABELS}", overwrite, inputs) if suffix else None

    def write(self, model: Model) -> list[Path]:
        """Returns what it wrote: a folder, or a file and its class names, one a line."""
        with self.output.writing() as scratch:
            if self.labels is None:
                storage.write(replace(model, exemplars=None), scratch, False, self.format)
            else:
                export(model, self.format, scratch, **self.options)
        if self.labels is None or not model.classes:
            return [Path(self.output.name)]
        names = (" ".join(str(name).splitlines()) for name in model.classes)
        with self.labels.writing() as scratch:
            write_text(scratch, "".join(f"{name}\n" for name in names))
        return [Path(self.output.name), Path(self.labels.name)]
