from fc_tf.core.guest import load_tensorflow

__all__ = ["load_tensorflow"]
