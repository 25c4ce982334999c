"""TensorFlow Serving's layout: a SavedModel in a numbered folder, with requests to warm it up."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from fc_tf.export import savedmodel
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError
from fc_tf.utils.paths import for_tensorflow

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")

answer = savedmodel.answer


def place(out: Path) -> Path:
    """The next version. A running server changes over to it, and the earlier ones stay."""
    names = [path.name for path in out.glob("[!.]*")]
    if strays := sorted(name for name in names if not name.isdecimal()):
        raise UserError(f"{out} holds {strays[0]}, which is no numbered model; give another `out`")
    return out / str(max(map(int, names), default=0) + 1)


def write(model: Model, path: Path) -> None:
    root, signatures = savedmodel.traced(model)
    serve_bytes = signatures["serve_bytes"]

    @tf.function(input_signature=serve_bytes.input_signature, autograph=False)
    def predict_bytes(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        """A REST reply holds every output, and the features would be nearly all of it."""
        return {name: one for name, one in serve_bytes(image_bytes).items() if name != "features"}

    if model.head:
        signatures["predict_bytes"] = predict_bytes
    savedmodel.save(root, signatures, path)

    grey = tf.fill([model.preprocess.size, model.preprocess.size, 3], tf.constant(128, tf.uint8))
    files = tf.stack([tf.io.encode_jpeg(grey), tf.io.encode_png(grey)])
    (path / WARM_UP).parent.mkdir(exist_ok=True)
    with for_tensorflow(path) as folder, tf.io.TFRecordWriter(f"{folder}/{WARM_UP}") as records:
        records.write(_request("serving_default", "images", grey[None]))
        for name in sorted(signatures.keys() - {"serving_default"}):
            records.write(_request(name, "image_bytes", files))


def _request(signature: str, name: str, value: tf.Tensor) -> bytes:
    log = PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value.numpy()))
    return bytes(log.SerializeToString())
