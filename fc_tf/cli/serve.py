"""Answer POST /predict over HTTP. With --images, also show a page in which to label them."""

from dataclasses import dataclass

from fc_tf.model.load import ModelSettings, find_model
from fc_tf.serve.server import serve
from fc_tf.serve.settings import ServiceSettings
from fc_tf.utils.errors import UserError
from fc_tf.utils.settings import Settings, declared, setting

RUN_GROUPS = ()


@dataclass(frozen=True)
class Options(ServiceSettings, ModelSettings):
    model: str = setting("", "a folder that `fit`, `adapt`, `check` or `train` wrote")


def idle(options: Options, settings: Settings) -> dict[str, str]:
    of_the_page = () if options.images else ("labels", "out")
    return dict.fromkeys(of_the_page, "without `images`")


def run(options: Options, settings: Settings) -> None:
    if not options.model:
        raise UserError("--model is missing; name a folder that `fit` or `train` wrote")
    model = find_model(options)
    model.require_head(options.model)
    serve(model, **{name: getattr(options, name) for name in declared(ServiceSettings)})
