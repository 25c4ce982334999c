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
    out: str = setting("", "a .csv file with a row for each image, or an .html page with pictures")
    overwrite: bool = setting(False, "whether to replace --out if it exists")


def run(options: Options, settings: Settings) -> None:
    from fc_tf.data.audit.inventory import describe, take_inventory
    from fc_tf.data.audit.page import write_page
    from fc_tf.data.audit.sheet import write_sheet

    # Nothing is resized here, so no backbone should object to the size.
    config = make_config({name: value for name, value in settings.items() if name != "image_size"})
    write = {".csv": write_sheet, ".html": write_page}.get(Path(options.out).suffix.lower())
    if options.out and not write:
        raise UserError(f"--out={options.out} must end in .csv or .html")
    inputs = [config.data_dir, config.class_names]
    if write:
        Output.file(options.out, options.overwrite, inputs)

    inventory = take_inventory(config)
    say("\n".join(describe(inventory)))
    if write:
        inputs += [str(file) for d in inventory.survey.domains for file in d.domain.label_files]
        with Output.file(options.out, options.overwrite, inputs).writing() as scratch:
            write(inventory, scratch)
        say(f"\nWrote {options.out}")
