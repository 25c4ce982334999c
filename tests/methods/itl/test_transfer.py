import keras
import numpy as np
import tensorflow as tf

from benchmarks import loss_transfer
from fc_tf.methods.losses import make_loss


def test_batched_heads_train_as_keras_adam_would_train_each_alone():
    rng, steps, seed = np.random.default_rng(0), 8, 2
    features, labels = rng.normal(size=(40, 5)).astype(np.float32), rng.integers(0, 3, 40, np.int32)
    rates = np.float32([[0.01, 0.1], [0.02, 0.2], [0.03, 0.3]])
    heads = loss_transfer.head_fitter(make_loss("ce"), 5, 3, steps)(features, labels, rates)

    weights = keras.Variable(np.zeros((5, 3), np.float32))
    schedule = keras.optimizers.schedules.PolynomialDecay(0.3, steps, end_learning_rate=0)
    optimizer = keras.optimizers.Adam(schedule, epsilon=1e-12)
    batches = tf.random.stateless_uniform([steps, 3, loss_transfer.BATCH], [0, 0], 0, 40, tf.int32)
    for rows in batches[:, seed].numpy():
        errors = tf.nn.softmax(features[rows] @ weights.numpy()) - np.eye(3)[labels[rows]]
        optimizer.apply([tf.matmul(features[rows], errors, transpose_a=True)], [weights])
    np.testing.assert_allclose(heads[seed, :, 1], weights.numpy(), atol=1e-4)
