"""Write each image's label to a CSV with the columns path,label,probability."""

from dataclasses import dataclass

from fc_tf.cli.options import ModelOptions, input_images, name_engine, require_some
from fc_tf.cli.terminal import say
from fc_tf.model.exemplars import reference_set
from fc_tf.model.load import find_model
from fc_tf.utils.outputs import Output
from fc_tf.utils.settings import Settings, setting
from fc_tf.utils.sheets import write_sheet

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ModelOptions):
    images: str = setting("", "an image file, or a folder that is searched recursively")
    out: str = setting("predictions.csv", "the file to write")
    details: bool = setting(False, "add the second-best label, and whether an image is unfamiliar")


def run(options: Options, settings: Settings) -> None:
    model = find_model(options)
    model.require_head(options.model)
    out = Output.file(options.out, options.overwrite, [options.images, *options.files])
    paths = input_images(options.images)
    table = model.predict(paths, details=options.details).dropna(subset="label")
    require_some(len(table), options.images)
    with out.writing() as scratch:
        write_sheet(scratch, list(table), table.itertuples(index=False))
    name_engine(model)
    counts = table["label"].value_counts().head(5).items()
    say(f"Wrote labels for {len(table)} of {len(paths)} images to {options.out}")
    say(f"Most common: {', '.join(f'{label} ({count})' for label, count in counts)}")
    if options.details:
        say(f"Unfamiliar: {table['unfamiliar'].sum()}")
        if reference_set(model.exemplars) is None:
            say("This model can only judge that by its doubt; one from `fit` judges far better.")
