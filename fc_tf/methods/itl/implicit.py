"""The implicit gradient of a bilevel problem, and solvers for the linear system inside it.

Parameters are flat, with one row for each of several independent problems that are solved at once.
"""

from collections.abc import Callable

import tensorflow as tf

_LINEAR_TERM = 2

Operator = Callable[[tf.Tensor], tf.Tensor]
Solver = Callable[[Operator, tf.Tensor], tf.Tensor]


def hypergradient(
    inner_loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    outer_loss: Operator,
    theta: tf.Tensor,
    omega: tf.Tensor,
    solve: Solver,
) -> tf.Tensor:
    """d outer(theta*) / d omega = -(d outer / d theta) H^-1 (d^2 inner / d theta d omega).

    That is the implicit function theorem, where theta minimises `inner_loss`, whose Hessian is H.
    """

    def slope(theta: tf.Tensor, omega: tf.Tensor) -> tf.Tensor:
        return _gradient(lambda point: inner_loss(point, omega), theta)

    def hessian_times(vector: tf.Tensor) -> tf.Tensor:
        return _gradient(lambda point: slope(point, omega) * vector, theta)

    response = solve(hessian_times, _gradient(outer_loss, theta))
    return -_gradient(lambda point: slope(theta, point) * response, omega)


def without_linear_term(gradient: tf.Tensor) -> tf.Tensor:
    """Probabilities sum to 1, so that term's gradient is rounding noise, which Adam amplifies."""
    return gradient * tf.one_hot(_LINEAR_TERM, gradient.shape[0], 0.0, 1.0)


def neumann(hessian_times: Operator, b: tf.Tensor, terms: int, damping: float) -> tf.Tensor:
    """(H + damping I)^-1 b, as a * sum_j (I - a (H + damping I))^j b.

    The series needs `a` under 2 / (the largest eigenvalue), which power iteration estimates.
    Where it grows all the same, the result is NaN.
    """
    vector = b
    for _ in range(3):
        vector = hessian_times(vector / _length(vector))
    a = 1 / (1.5 * _length(vector) + damping)

    def add_term(term: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        term -= a * (hessian_times(term) + damping * term)
        return term, total + term

    last, total = tf.while_loop(lambda *_: True, add_term, (b, b), maximum_iterations=terms - 1)
    diverged = _length(last) > 10 * _length(b)
    return tf.where(diverged, tf.cast(float("nan"), b.dtype), a * total)


def conjugate_gradient(
    hessian_times: Operator, b: tf.Tensor, terms: int, damping: float
) -> tf.Tensor:
    """(H + damping I)^-1 b. A row stops where it meets curvature that is not positive."""

    def improve(x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image = hessian_times(direction) + damping * direction
        curvature, error = _dot(direction, image), _dot(residual, residual)
        step = tf.math.divide_no_nan(error, tf.nn.relu(curvature))
        residual -= step * image
        following = residual + tf.math.divide_no_nan(_dot(residual, residual), error) * direction
        return x + step * direction, residual, tf.sign(step) * following

    start = tf.zeros_like(b), b, b
    return tf.while_loop(lambda *_: True, improve, start, maximum_iterations=terms)[0]


SOLVERS = {"neumann": neumann, "conjugate_gradient": conjugate_gradient}


def _gradient(function: Operator, point: tf.Tensor) -> tf.Tensor:
    """Of the sum of the function's values."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        values = function(point)
    return tape.gradient(values, point)


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b, axis=-1, keepdims=True)


def _length(vector: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(_dot(vector, vector)) + 1e-30
