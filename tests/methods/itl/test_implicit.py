import functools

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import root
from scipy.special import log_softmax, softmax

from fc_tf.data.benchmark import Source, Split
from fc_tf.methods.itl import SearchConfig
from fc_tf.methods.itl.implicit import SOLVERS, conjugate_gradient, hypergradient, neumann
from fc_tf.methods.itl.small_models import SmallModelSearch
from fc_tf.methods.loss_file import brier_coefficients, powers
from fc_tf.training.loss_search import _trainer

TERMS = {"neumann": 400, "conjugate_gradient": 20}


def small_models(domains, **settings):
    splits = [Split(x.astype(np.float32), np.arange(len(x)), labels) for x, labels in domains]
    sources = [Source(f"d{i}", tuple("abc"), split) for i, split in enumerate(splits)]
    search = SearchConfig(hidden_units=0, **settings)
    return _trainer(SmallModelSearch, [sources], search, seed=0).engine.method


def implicit(solver, inner, outer, theta, omega):
    solve = functools.partial(SOLVERS[solver], terms=TERMS[solver], damping=0.0)
    compiled = tf.function(lambda t, w: hypergradient(inner, outer, t, w, solve), autograph=False)
    return compiled(tf.constant(theta), tf.constant(omega)).numpy()


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_hypergradient_of_ridge_regression_is_the_closed_form(solver):
    """Two problems at once, of different scales, each with a log-penalty for every weight."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 30, 4)) * np.array([1, 20])[:, None, None]
    y, goal, omega = rng.normal(size=(2, 30)), rng.normal(size=(2, 4)), rng.normal(size=(2, 4))
    hessian = x.mT @ x + np.exp(omega)[:, None] * np.eye(4)
    theta = np.linalg.solve(hessian, x.mT @ y[..., None])[..., 0]
    expected = -np.linalg.solve(hessian, (theta - goal)[..., None])[..., 0] * np.exp(omega) * theta

    def inner(theta, omega):
        errors = tf.linalg.matvec(x, theta) - y
        return (tf.reduce_sum(errors**2, 1) + tf.reduce_sum(tf.exp(omega) * theta**2, 1)) / 2

    found = implicit(solver, inner, lambda point: (point - goal) ** 2 / 2, theta, omega)
    np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.fixture(scope="module")
def re_solved():
    """A small Taylor-loss problem, and central differences of its optimum, all in NumPy."""
    rng, decay = np.random.default_rng(1), 0.05
    labels = np.arange(24) % 3
    trained, scored = (rng.normal(size=(24, 2)) + shift * np.eye(3, 2)[labels] for shift in (2, 1))
    omega = np.array(brier_coefficients(4)) + 0.1 * rng.normal(size=12)

    def logits(theta, inputs):
        return inputs @ theta[:6].reshape(2, 3) + theta[6:]

    def inner(theta, w):
        u, v = softmax(logits(theta, trained), axis=1) - w[0], np.eye(3)[labels] - w[1]
        factorial = [1, 1, 2, 6, 24]
        terms = [u**i * v**j / factorial[i] / factorial[j] for i, j in powers(4)]
        return np.tensordot(w[2:], terms, 1).mean() + decay / 2 * theta @ theta

    def optimum(w):
        # Complex-step derivatives are exact to rounding.
        def slope(theta):
            return np.array([inner(theta + 1e-20j * e, w).imag / 1e-20 for e in np.eye(9)])

        theta = root(slope, np.zeros(9), tol=1e-13).x
        assert np.abs(slope(theta)).max() < 1e-12
        return theta

    def outer(w):
        return -log_softmax(logits(optimum(w), scored), axis=1)[np.arange(24), labels].mean()

    expected = [(outer(omega + 1e-4 * e) - outer(omega - 1e-4 * e)) / 2e-4 for e in np.eye(12)]
    problem = small_models([(trained, labels)], inner_weight_decay=decay)
    losses = (
        functools.partial(loss, (tf.constant(inputs[None]), tf.constant(labels[None])))
        for loss, inputs in ((problem.inner_loss, trained), (problem.outer_loss, scored))
    )
    return (*losses, optimum(omega)[None], omega[None]), expected


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_hypergradient_matches_finite_differences_of_a_re_solved_problem(solver, re_solved):
    problem, expected = re_solved
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(implicit(solver, *problem)[0], expected, rtol=1e-5, atol=1e-8)


def test_solvers_damp_and_flag_only_the_problem_whose_curvature_is_negative():
    curvatures, b = np.array([[1.0, 2.0], [-1.0, -2.0]]), tf.ones((2, 2), tf.float64)
    series = neumann(lambda v: curvatures * v, b, terms=60, damping=0.5)
    np.testing.assert_allclose(series, [[1 / 1.5, 1 / 2.5], [np.nan, np.nan]])
    stopped = conjugate_gradient(lambda v: curvatures * v, b, terms=5, damping=0.5)
    np.testing.assert_allclose(stopped, [[1 / 1.5, 1 / 2.5], [0, 0]])


@pytest.mark.parametrize("shift", ["hard", "easy"])
def test_no_fold_is_scored_on_a_source_that_it_trains_on(shift):
    domains = [(np.full((5 + d, 1), d), np.arange(5 + d) % 2) for d in range(3)]
    problem = small_models(domains, shift=shift)
    trained, scored = (
        [set(fold.ravel()) for fold in problem.draw(64, held_out, [0, 0])[0].numpy()]
        for held_out in (False, True)
    )
    alone, others = [{0}, {1}, {2}], [{1, 2}, {0, 2}, {0, 1}]
    assert (trained, scored) == ((alone, others) if shift == "hard" else (others, alone))
