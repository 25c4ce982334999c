"""Lists domains, classes, counts and unreadable files, and audits them, without training."""

from dataclasses import dataclass
from pathlib import Path

from fc_tf.cli.terminal import say
from fc_tf.data.config import DataConfig
from fc_tf.training.resolve import make_config
from fc_tf.utils.errors import UserError
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting

RUN_GROUPS = (DataConfig,)


@dataclass(frozen=True)
class Options:
    images: str = setting(
        "", "one source, in place of --data_dir: <class>/<image>, or a label file"
    )
    out: str = setting("", "a .csv file with a row for each image, or an .html page with pictures")
    overwrite: bool = setting(False, "whether to replace --out if it exists")


def run(options: Options, settings: Settings) -> None:
    from fc_tf.data.audit.inventory import Inventory
    from fc_tf.data.audit.report import describe, write_page, write_sheet
    from fc_tf.data.dataset import read

    # Nothing is resized here, so no backbone should object to the size.
    given = {name: value for name, value in settings.items() if name != "image_size"}
    config = make_config({"dataset": "folder", **given} if options.images else given)
    write = {".csv": write_sheet, ".html": write_page}.get(Path(options.out).suffix.lower())
    if options.out and not write:
        raise UserError(f"--out={options.out} must end in .csv or .html")
    inputs = [config.data_dir, options.images, config.class_names]
    if write:
        Output.file(options.out, options.overwrite, inputs)

    inventory = Inventory.examined(
        read(images=options.images or None, config=config, streamed=True)
    )
    say("\n".join(describe(inventory)))
    if write:
        inputs += [
            str(file) for one in inventory.listed.listings.values() for file in one.label_files
        ]
        with Output.file(options.out, options.overwrite, inputs).writing() as scratch:
            write(inventory, scratch)
        say(f"\nWrote {options.out}")
