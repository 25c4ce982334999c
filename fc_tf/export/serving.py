"""TensorFlow Serving's layout: a SavedModel in a numbered folder, with requests to warm it up."""

from pathlib import Path

import tensorflow as tf

from fc_tf.model import saved_model, storage
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import for_tensorflow

try:
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
except ImportError:
    raise UserError("`format=serving` needs an extra: pip install 'fc_tf[serving]'") from None

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")

answer = saved_model.answer


def place(out: Path) -> Path:
    """The next version. A running server changes over to it, and the earlier ones stay."""
    names = [path.name for path in out.glob("[!.]*")]
    if strays := sorted(name for name in names if not name.isdecimal()):
        raise UserError(f"{out} holds {strays[0]}, which is no numbered model; give another `out`")
    return out / str(max(map(int, names), default=0) + 1)


def write(model: Model, path: Path) -> None:
    storage.write(model, path, reports=False, for_serving=True)
    grey = tf.fill([model.preprocess.size, model.preprocess.size, 3], tf.constant(128, tf.uint8))
    files = tf.stack([tf.io.encode_jpeg(grey), tf.io.encode_png(grey)])
    with for_tensorflow(path) as folder, tf.io.TFRecordWriter(f"{folder}/{WARM_UP}") as records:
        records.write(_request("serving_default", "images", grey[None]))
        for name in ["serve_bytes", *(["predict_bytes"] if model.head else [])]:
            records.write(_request(name, "image_bytes", files))


def _request(signature: str, name: str, value: tf.Tensor) -> bytes:
    log = PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value.numpy()))
    return bytes(log.SerializeToString())
