import numpy as np
import pytest
import tensorflow as tf
import toy

from fc_tf import make_config
from fc_tf.methods.base import descend
from fc_tf.methods.critics import CRITICS
from fc_tf.methods.network import read
from fc_tf.training.devices import Machine

# A long step, so that tanh bends and the virtual step is far from linear.
BOLD = {"learning_rate": 0.3, "auxiliary_weight": 3.0, "meta_train_domains": 1}


def meta_loss(engine, omega, linearised=False):
    """Algorithm 2 and Eq. 5, with nested tapes and nothing shared or left out."""
    method, context = engine.method, engine.context(tf.constant(0, tf.int64))
    drawn = next(toy.batches(engine))
    train, test = (engine._enter(drawn[name], context) for name in ("train", "test"))
    (theta, phi), alpha = method.network.weights(), engine.config.learning_rate

    is_default = method.settings.critic == "norm"

    def heads(batch):
        """Each domain's kernel and bias, without their padding."""
        names = method.network.head_classes
        chosen = [domain % len(names) for domain in batch.domains.numpy()]
        return [[part[head, ..., : len(names[head])] for part in phi] for head in chosen]

    def cross_entropy(weights, batch, standardised=is_default):
        features, losses = method.features(weights, batch.inputs, context), []
        for rows, labels, (kernel, bias) in zip(features, batch.labels, heads(batch), strict=True):
            logits = rows @ kernel + bias
            if standardised:
                logits -= tf.reduce_mean(logits, axis=1, keepdims=True)
                logits *= 2 / tf.math.reduce_std(logits)
            picked = tf.gather(logits, labels, batch_dims=1)
            losses.append(tf.reduce_mean(tf.reduce_logsumexp(logits, axis=1) - picked))
        return tf.stack(losses)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(theta)
        supervised, held_out = cross_entropy(theta, train, False), cross_entropy(theta, test)
        features = method.features(theta, train.inputs, context)
        if is_default:
            norms = [np.linalg.norm(kernel) / len(bias) ** 0.5 for kernel, bias in heads(train)]
            features *= np.array(norms, features.dtype.name)[:, None, None]
        scores = method.critic(omega, features, lambda x: x)
        auxiliary = method.settings.auxiliary_weight * scores
    auxiliary_grad = tape.gradient(auxiliary, theta)
    if linearised:
        return -alpha * toy.flat(tape.gradient(held_out, theta)) @ toy.flat(auxiliary_grad)
    old = descend(theta, tape.gradient(supervised, theta), alpha)
    new = descend(old, auxiliary_grad, alpha)
    return tf.reduce_sum(tf.tanh(cross_entropy(new, test) - cross_entropy(old, test)))


@pytest.mark.parametrize(
    ("critic", "shared", "linearised"),
    [
        *[("norm", True, False), ("norm", False, False), ("norm", False, True)],
        *[("mlp", True, False), ("mlp", False, False), ("mlp", True, True)],
        ("flatten", True, False),
    ],
)
def test_meta_gradient_matches_finite_differences(critic, shared, linearised):
    with toy.float64() as machine:
        engine = toy.engine(shared, machine, critic=critic, meta_test_domains=2, **BOLD)
        method, rng = engine.method, np.random.default_rng(0)
        for variable in method.groups["critic"].variables:  # Off its start, where a layer is zero.
            variable.assign_add(rng.normal(0, 0.01, variable.shape))
        update = toy.propose(engine, method.first_order_step if linearised else method.step)
        omega = read(method.groups["critic"].variables)
        for _ in range(3):
            direction = [rng.normal(size=weight.shape) for weight in omega]
            ahead, behind = (
                float(meta_loss(engine, descend(omega, direction, size), linearised))
                for size in (-1e-7, 1e-7)
            )
            slope = (ahead - behind) / 2e-7
            assert abs(slope) > 1e-3  # So that a dropped or flipped term cannot pass.
            found = toy.flat(update.gradients["critic"]) @ toy.flat(direction)
            assert found == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("critic", ["norm", "mlp"])
def test_step_equals_the_nested_tape_reference(critic):
    engine = toy.engine(critic=critic, **BOLD)
    omega = read(engine.method.groups["critic"].variables)
    with tf.GradientTape() as tape:
        tape.watch(omega)
        expected = meta_loss(engine, omega)
    update = toy.propose(engine)
    reference = toy.flat(tape.gradient(expected, omega))
    error = np.linalg.norm(toy.flat(update.gradients["critic"]) - reference)
    assert error < 1e-4 * np.linalg.norm(reference)
    assert float(update.metrics["loss/meta"]) == pytest.approx(float(expected), rel=1e-3)


def test_every_kind_of_step_gives_the_extractor_the_gradient_of_eq_2():
    engine, agg = toy.engine(), toy.engine(method="agg")
    method = engine.method
    exact, *others = (
        toy.flat(toy.propose(engine, step).gradients["extractor"])
        for step in (method.step, method.first_order_step, method.fixed_critic_step)
    )
    for other in others:
        np.testing.assert_allclose(other, exact, atol=1e-5)
    supervised = toy.flat(toy.propose(agg).gradients["extractor"])
    assert np.abs(exact - supervised).max() > 1e-3
    silent = toy.flat(toy.propose(toy.engine(auxiliary_weight=0)).gradients["extractor"])
    np.testing.assert_allclose(silent, supervised, atol=1e-6)


@pytest.mark.parametrize("name", ["mlp", "flatten"])
def test_the_papers_critics_follow_their_equations_in_any_row_order(name):
    critic, rng = CRITICS[name](6, 16), np.random.default_rng(0)
    omega = read(critic.mlp.variables)
    features = rng.normal(size=(2, 9, 6)).astype(np.float32)
    w1, b1, w2, b2 = (weight.numpy() for weight in omega)
    rows = features if name == "mlp" else np.stack([(f.T @ f / 9).reshape(1, -1) for f in features])
    expected = np.logaddexp(0, np.maximum(rows @ w1 + b1, 0) @ w2 + b2).mean(axis=(1, 2))
    for order in (np.arange(9), rng.permutation(9)):
        scores = critic(omega, tf.constant(features[:, order]), lambda x: x)
        np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_no_weights_or_features_switch_the_default_critic_off():
    critic, rng = CRITICS["norm"](6, 16), np.random.default_rng(0)
    features = rng.normal(size=(50, 9, 6)).astype(np.float32)
    mean_squares = np.square(features).mean(axis=(1, 2))

    def gains(omega, order=slice(None)):
        return critic(omega, tf.constant(features[:, order]), lambda x: x).numpy() / mean_squares

    start = read(critic.mlp.variables)
    np.testing.assert_allclose(gains(start), 4, rtol=1e-5)
    wild = [tf.constant(rng.normal(0, 10, weight.shape), tf.float32) for weight in start]
    np.testing.assert_allclose(gains(wild, rng.permutation(9)), gains(wild), rtol=1e-5)
    np.testing.assert_allclose(gains([*wild[:-1], wild[-1] - 1e6]), 1, rtol=1e-5)


def test_the_default_critic_does_not_depend_on_the_scale_of_the_features():
    engine = toy.engine()
    before = toy.propose(engine).metrics
    network = engine.method.network
    for variable in network.extractor_variables[-2:]:
        variable.assign(variable * 64)
    network.heads.kernel.assign(network.heads.kernel / 64)
    after = toy.propose(engine).metrics
    for tag in ("loss/supervised", "loss/auxiliary"):
        assert float(after[tag]) == pytest.approx(float(before[tag]), rel=1e-5)


@pytest.mark.parametrize(("critic", "rate"), [("norm", 0), ("norm", 0.01), ("mlp", 0)])
def test_a_learning_rate_of_zero_freezes_the_critic(critic, rate):
    engine = toy.engine(critic=critic, critic_learning_rate=rate)
    omega = engine.method.groups["critic"].variables
    before = toy.flat(read(omega))
    engine.apply_step(engine.method.step, next(toy.batches(engine)), tf.constant(0, tf.int64))
    assert np.array_equal(toy.flat(read(omega)), before) == (rate == 0)


def test_the_papers_critics_keep_the_papers_settings():
    def settings(*preset, **more):
        flat = make_config(*preset, **more).flat()
        names = "critic", "meta_gradient", "meta_every", "critic_learning_rate", "auxiliary_weight"
        return tuple(flat[name] for name in names)

    assert settings("rotated_mnist_paper") == settings(critic="mlp") == ("mlp", "exact", 1, 1e-4, 1)
    assert settings(critic="mlp", backbone="resnet18") == ("mlp", "exact", 1, 1e-4, 0.01)
    assert settings("pacs") == ("mlp", "exact", 1, 1e-3, 0.01)
    assert settings("decathlon") == ("mlp", "exact", 1, 1e-4, 100)
    assert settings("fast", critic="flatten") == ("flatten", "first_order", 10, 1e-4, 1)
    assert settings(defaults="0.2.0") == settings(critic="mlp")
    assert settings("pacs_cpu", defaults="0.2.0") == settings("pacs")
    assert settings("mini_decathlon") == settings(critic="mlp")


def test_the_authors_phases_start_as_agg_and_each_trains_its_own_groups():
    engine = toy.engine(steps=10, pretrain_share=0.1, warmup_share=0.2, finetune_share=0.3)
    phases = engine.method.phases()
    assert [phase.length for phase in phases] == [1, 2, 4, 3]
    updates = [toy.propose(engine, p.cycle[0][0], draws=p.draws).gradients for p in phases]
    network = {"extractor", "heads"}
    assert list(map(set, updates)) == [network, {"critic"}, {"critic", *network}, network]
    assert phases[-1].draws["train"].domains == 3
    plain = toy.propose(toy.engine(method="agg")).gradients
    np.testing.assert_array_equal(toy.flat(updates[0]["extractor"]), toy.flat(plain["extractor"]))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize(("critic", "shrink"), [("norm", 1), ("mlp", 1e-5)])
def test_half_precision_meta_gradient_is_close_to_float32(policy, critic, shrink):
    """Shrunken heads put the meta-test gradient below float16's smallest number."""

    def meta_gradient(policy):
        machine = Machine(tf.distribute.get_strategy(), policy, gpu=True)
        engine = toy.engine(machine=machine, critic=critic)
        kernel = engine.method.network.heads.kernel
        kernel.assign(shrink * kernel.numpy())
        return toy.flat(toy.propose(engine).gradients["critic"]).astype(np.float64)

    full, half = meta_gradient("float32"), meta_gradient(policy)
    assert half @ full / np.linalg.norm(half) / np.linalg.norm(full) > 0.98
    assert np.linalg.norm(half) / np.linalg.norm(full) == pytest.approx(1, abs=0.1)


def test_it_warns_if_the_critic_ended_switched_off_and_only_then():
    method = toy.engine().method
    alive = {"loss/auxiliary": 0.5, "gradient/auxiliary_to_supervised": 0.1}
    for tag in alive:
        dead = {**alive, tag: 1e-9}
        assert "vanished" in method.warnings([alive] * 5 + [dead] * 5)[0]
        assert not method.warnings([dead] * 5 + [alive] * 5)


def test_a_fixed_virtual_step_ignores_the_schedule():
    def meta_gradient(**settings):
        return toy.flat(toy.propose(toy.engine(**BOLD, **settings)).gradients["critic"])

    dropped, undropped = {"lr_drop_steps": "0", "lr_drop_factors": "10"}, meta_gradient()
    np.testing.assert_allclose(meta_gradient(virtual_step="fixed", **dropped), undropped, atol=1e-7)
    assert np.linalg.norm(meta_gradient(**dropped)) < np.linalg.norm(undropped) / 2


def test_agg_on_all_sources_draws_each_in_every_step():
    for method, domains in (("agg", 2), ("agg_all_sources", 3)):
        batch = next(toy.batches(toy.engine(method=method)))["train"]
        assert len(set(batch.domains.numpy())) == domains
