"""Each method's gradients against float64 finite differences of its objective, written out anew.

Where a method holds something fixed, such as a moved image, so does the objective here.
"""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import toy
from scipy import stats
from scipy.spatial.distance import cosine
from scipy.special import logsumexp, softmax

from fc_tf import Batch
from fc_tf.methods import mixup
from fc_tf.methods.context import beta
from fc_tf.training.assembly import assemble

ORDER = (2, 0, 1)
"""The step's domains: not the sources' order, so that a row is never taken for a domain."""
STEP, STEPS, RATE = 30, 100, 0.01
RAMP = 2 / (1 + np.exp(-10 * STEP / STEPS)) - 1


def number(step):
    return tf.constant(step, tf.int64)


class Trial:
    """One eager step of a method, from weights moved off the zeros that some start at."""

    def __init__(self, machine, method, benchmark=None, **settings):
        config = toy.config(method=method, steps=STEPS, learning_rate=RATE, **settings)
        self.engine = assemble(config, benchmark or toy.benchmark(), machine)[0]
        self.method, self.context = self.engine.method, self.engine.context(number(STEP))
        self.rng = np.random.default_rng(0)
        groups = self.method.groups
        self.start = {name: [v.numpy() for v in g.variables] for name, g in groups.items()}
        for variable in (v for group in groups.values() for v in group.variables):
            variable.assign(variable.numpy() + self.rng.normal(0, 0.03, variable.shape))
        self.weights = {name: [v.numpy() for v in g.variables] for name, g in groups.items()}

    def step(self, phase=0):
        """Leaves the update, and the step's data as a (domain, images, labels) for each domain."""
        phase = [phase for phase in self.method.phases() if phase.length][phase]
        batches = {}
        for name, draw in phase.draws.items():
            domains = (ORDER[::-1] if draw.held_out else ORDER)[: draw.domains]
            splits = [self.method.sources[domain].train for domain in domains]
            drawn = [split.take(self.rng.permutation(len(split))[: draw.size]) for split in splits]
            images, labels = np.stack([d.read() for d in drawn]), [d.labels for d in drawn]
            batches[name] = Batch(*map(tf.constant, (images, np.stack(labels), domains)))
            setattr(self, name, list(zip(domains, images / 255, labels, strict=True)))
        self.update = self.engine.propose(phase.cycle[0][0], batches, self.context)
        return self

    def descends(self, objective, *groups, shift=1e-7):
        """Checks each variable's gradient along a random direction, too short to cross a kink."""
        for name in groups or ("extractor", "heads"):
            for index, gradient in enumerate(self.update.gradients[name]):
                direction = self.rng.normal(size=gradient.shape)
                direction /= np.linalg.norm(direction)
                values = []
                for sign in (1, -1):
                    moved = list(self.weights[name])
                    moved[index] = moved[index] + sign * shift * direction
                    values.append(float(objective({**self.weights, name: moved})))
                rounding = 1e-15 * max(1, abs(values[0])) / shift
                expected = pytest.approx((values[0] - values[1]) / (2 * shift), 1e-5, rounding)
                assert np.sum(gradient * direction) == expected, (name, index)
            assert np.linalg.norm(toy.flat(self.update.gradients[name])) > 1e-5


@pytest.fixture
def trial():
    with toy.float64() as machine:
        yield lambda *arguments, **settings: Trial(machine, *arguments, **settings)


def features(w, images, between=lambda stage, maps: maps):
    """LeNet in plain ops, so that a tape can give the inner gradients of the meta-learners."""
    theta, maps = w["extractor"], images
    for stage in (0, 1):
        maps = tf.nn.relu(tf.nn.conv2d(maps, theta[2 * stage], 1, "VALID") + theta[2 * stage + 1])
        maps = between(stage + 1, tf.nn.max_pool2d(maps, 2, 2, "VALID"))
    return tf.nn.relu(tf.reshape(maps, [len(images), -1]) @ theta[4] + theta[5])


def entropies(logits, labels):
    labels = np.broadcast_to(labels, len(logits))
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def logits(w, codes, head=0):
    return tf.matmul(codes, w["heads"][0][head]) + w["heads"][1][head]


def risk(w, images, labels):
    return tf.reduce_mean(entropies(logits(w, features(w, images)), labels))


def risks(w, data):
    return tf.stack([risk(w, images, labels) for _, images, labels in data])


def mean_risk(w, data):
    return tf.reduce_mean(risks(w, data))


def slope(function, at):
    at = tf.nest.map_structure(tf.constant, at)
    with tf.GradientTape() as tape:
        tape.watch(at)
        value = function(at)
    found = tape.gradient(value, at, unconnected_gradients="zero")
    return tf.nest.map_structure(np.asarray, found)


def sgd(w, loss, rate, groups=("extractor", "heads")):
    own = {name: w[name] for name in groups}
    gradients = slope(lambda values: loss({**w, **values}), own)
    return {**w, **tf.nest.map_structure(lambda value, g: value - rate * g, own, gradients)}


def mlp(weights, x):
    x = np.asarray(x) @ weights[0] + weights[1]
    return mlp(weights[2:], np.maximum(x, 0)) if weights[2:] else x


def domain_loss(w, data):
    return np.mean([entropies(mlp(w["discriminator"], features(w, x)), d) for d, x, _ in data])


def test_agg_sums_the_losses_of_its_domains_each_under_its_own_head(trial):
    t = trial("agg", toy.benchmark(shared=False)).step()

    def objective(w):
        real = [logits(w, features(w, x), d)[:, : (2, 4, 3)[d]] for d, x, _ in t.train]
        return sum(np.mean(entropies(z, y)) for z, (_, _, y) in zip(real, t.train, strict=True))

    assert len(t.train) == 2
    t.descends(objective)


def test_crossgrad(trial):
    t = trial("crossgrad", crossgrad_step=3, crossgrad_share=0.3)
    t.weights["domain_network"][4] *= 300  # Steep enough for the clip to act.
    t.method.domain_network.set_weights(t.weights["domain_network"])
    t.step()
    images, labels = (np.concatenate([part[i] for part in t.train]) for i in (1, 2))

    def domains(w, x):
        v = w["domain_network"]
        for kernel, bias in (v[:2], v[2:4]):
            x = tf.nn.relu(tf.nn.conv2d(x, kernel, 2, "VALID") + bias)
        scores = tf.reshape(x, [len(x), -1]) @ v[4] + v[5]
        return tf.reduce_mean(entropies(scores, np.repeat(ORDER, 8)))

    by_domain = slope(lambda x: domains(t.weights, x), images)
    by_label = slope(lambda x: risk(t.weights, x, labels), images)
    assert 0 < np.mean(np.abs(by_domain) > 0.1) < 1
    x_d, x_y = (images + 3 * np.clip(g, -0.1, 0.1) for g in (by_domain, by_label))
    t.descends(lambda w: 0.7 * risk(w, images, labels) + 0.3 * risk(w, x_d, labels))
    t.descends(lambda w: 0.7 * domains(w, images) + 0.3 * domains(w, x_y), "domain_network")


def l1(w, variables):
    pairs = zip(w["log_strengths"], variables, strict=True)
    return sum(tf.reduce_sum(tf.exp(strength) * tf.abs(variable)) for strength, variable in pairs)


def trains_afresh_under(t, penalty):
    restarted = t.method.phases()[1].begin(None)
    for name in ("extractor", "heads"):
        np.testing.assert_array_equal(
            toy.flat(restarted[name]), toy.flat(t.weights[f"first_{name}"])
        )
        np.testing.assert_array_equal(toy.flat(t.start[f"first_{name}"]), toy.flat(t.start[name]))
    t.step(phase=1).descends(lambda w: mean_risk(w, t.train) + penalty(w))
    assert len(t.train) == 3 and "log_strengths" not in t.update.gradients


@pytest.mark.parametrize(
    ("method", "penalised"), [("metareg_extractor", slice(6)), ("metareg_last_layer", slice(4, 5))]
)
def test_metareg_on_the_extractor(trial, method, penalised):
    t = trial(method, metareg_strength=0.05).step()

    def penalty(w):
        return l1(w, w["extractor"][penalised])

    def meta_loss(w):
        stepped = sgd(w, lambda v: mean_risk(v, t.train) + penalty(v), RATE, ["extractor"])
        return mean_risk(stepped, t.test)

    t.descends(lambda w: mean_risk(w, t.train))
    t.descends(meta_loss, "log_strengths", shift=1e-3)
    trains_afresh_under(t, penalty)


def test_metareg(trial):
    t = trial("metareg", metareg_strength=0.05).step()

    def task(w, domain):
        return {**w, "heads": [rows[domain : domain + 1] for rows in w["task_heads"]]}

    def penalty(w):
        return l1(w, w["heads"][:1])

    def stepped(w, domain, x, y):
        return sgd(task(w, domain), lambda v: risk(v, x, y) + penalty(v), RATE, ["heads"])

    def meta_loss(w):
        return np.mean([mean_risk(stepped(w, *part), t.test) for part in t.train])

    def own_losses(w):
        return sum(risk(task(w, d), x, y) for d, x, y in t.train)

    t.descends(own_losses, "extractor", "task_heads")
    t.descends(meta_loss, "log_strengths", shift=1e-3)
    trains_afresh_under(t, penalty)


def test_reptile_points_from_the_end_of_a_walk_to_its_start(trial):
    t = trial("reptile", reptile_step_ratio=5).step()
    end = t.weights
    for _, x, y in t.train:
        end = sgd(end, lambda w, x=x, y=y: risk(w, x, y), 5 * RATE)
    for name in ("extractor", "heads"):
        walked = (toy.flat(t.weights[name]) - toy.flat(end[name])) / (3 * 5 * RATE)
        np.testing.assert_allclose(toy.flat(t.update.gradients[name]), walked, atol=1e-8)


def test_mldg_is_second_order(trial):
    t = trial("mldg", mldg_weight=0.7, mldg_step_ratio=5).step()

    def objective(w):
        stepped = sgd(w, lambda v: mean_risk(v, t.train), 5 * RATE)
        return mean_risk(w, t.train) + 0.7 * mean_risk(stepped, t.test)

    t.descends(objective)


def test_dann(trial):
    t = trial("dann", dann_weight=0.7).step()
    t.descends(lambda w: mean_risk(w, t.train) - 0.7 * RAMP * domain_loss(w, t.train))
    t.descends(lambda w: domain_loss(w, t.train), "discriminator")


def test_ciddg_with_unequal_priors_and_a_class_missing_from_a_source(trial):
    even = toy.benchmark()
    counts = np.array([[12, 4, 0], [2, 6, 16], [16, 16, 16]])
    sources = [
        replace(s, train=s.train.take(np.flatnonzero(np.arange(48) // 3 < own[s.train.labels])))
        for s, own in zip(even.sources, counts, strict=True)
    ]
    t = trial("ciddg", replace(even, sources=tuple(sources)), ciddg_weight=0.7).step()
    images, y = (np.concatenate([part[i] for part in t.train]) for i in (1, 2))
    d = np.repeat(ORDER, 8)

    def adversaries(w):
        z = features(w, images).numpy()
        importance = counts.sum(axis=1)[d] / counts[d, y]
        total = np.average(entropies(mlp(w["overall"], z), d), weights=importance)
        for c in range(3):
            own = [weight[c] for weight in w["per_class"]]
            total += np.mean(entropies(mlp(own, z[y == c]), d[y == c]))
        return total

    t.descends(lambda w: risk(w, images, y) - 0.7 * RAMP * adversaries(w))
    t.descends(adversaries, "overall", "per_class")


def test_d_mtae_rebuilds_itself_at_home_and_a_random_image_of_its_class_elsewhere(trial):
    t = trial("d_mtae", batch_size=3, d_mtae_corruption=0.4).step()
    kept = t.context.noise("corruption", (3, 3, toy.SIZE, toy.SIZE, 1)).numpy() >= 0.4

    def errors(w):
        for (home, images, labels), masks in zip(t.train, kept, strict=True):
            for image, label, mask in zip(images, labels, masks, strict=True):
                code = 1 / (1 + np.exp(-mlp(w["encoder"], (image * mask).ravel())))
                for domain, others, their_labels in t.train:
                    rebuilt = code @ w["decoders"][0][domain] + w["decoders"][1][domain]
                    partners = [image] if domain == home else others[their_labels == label]
                    if len(partners):
                        yield np.mean([np.sum((rebuilt - p.ravel()) ** 2) for p in partners])

    assert 9 < len(list(errors(t.weights))) < 27  # Some images have no partner in some domain.
    t.descends(lambda w: np.mean(list(errors(w))), "encoder", "decoders")


def test_dsn(trial):
    t = trial("dsn", dsn_reconstruction=0.6, dsn_difference=40, dsn_similarity=0.7).step()

    def unit_rows(x):
        x = x - x.mean(axis=0)
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def separation(w, domain, images, _):
        shared, pixels = features(w, images).numpy(), images.reshape(len(images), -1)
        private = np.maximum(pixels @ w["private"][0][domain], 0)
        e = mlp(w["decoder"], shared + private) - pixels
        reconstruction = np.mean(np.mean(e**2, axis=1) - np.mean(e, axis=1) ** 2)
        return 0.6 * reconstruction + 40 * np.mean((unit_rows(private).T @ unit_rows(shared)) ** 2)

    def objective(w):
        adaptation = np.mean([separation(w, *part) for part in t.train])
        return mean_risk(w, t.train) + adaptation - 0.7 * RAMP * domain_loss(w, t.train)

    t.descends(objective, "extractor", "heads", "private", "decoder")
    t.descends(lambda w: domain_loss(w, t.train), "discriminator")


def test_tf_cnn_adds_each_sources_slice_to_the_shared_one(trial):
    t = trial("tf_cnn", tf_cnn_rank=3).step()

    def extractor(w, slices):
        theta = []
        for layer in range(3):
            core, domains, inputs, outputs, bias = w["factors"][5 * layer : 5 * layer + 5]
            stacked = np.einsum(
                "rtpq,sr,ap,oq->stao", core, domains, inputs, outputs, optimize=True
            )
            theta += [stacked[slices].sum(axis=0).reshape(w["extractor"][2 * layer].shape), bias]
        return theta

    def objective(w):
        return np.mean(
            [risk({**w, "extractor": extractor(w, [d, 3])}, x, y) for d, x, y in t.train]
        )

    t.descends(objective, "factors", "heads")
    shared = toy.flat(extractor(t.weights, [3]))
    np.testing.assert_allclose(toy.flat(t.update.values["extractor"]), shared, atol=1e-12)
    first = toy.flat(t.start["extractor"])
    for slices in ([3], [0, 3]):
        error = np.linalg.norm(toy.flat(extractor(t.start, slices)) - first)
        assert error < 2e-3 * np.linalg.norm(first)


def test_spread(trial):
    t = trial("spread", spread_weight=2).step()

    def objective(w):
        codes = np.concatenate([features(w, x) for _, x, _ in t.train])
        nearest = [
            logsumexp([10 * (1 - cosine(code, other)) for other in np.delete(codes, row, 0)])
            for row, code in enumerate(codes)
        ]
        return len(t.train) * (mean_risk(w, t.train) + 2 * np.mean(nearest))

    t.descends(objective)


def test_coral(trial):
    t = trial("coral", coral_weight=30).step()

    def objective(w):
        codes = [features(w, x).numpy() for _, x, _ in t.train]
        distances = [
            np.mean((a.mean(axis=0) - b.mean(axis=0)) ** 2)
            + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
            for a, b in itertools.combinations(codes, 2)
        ]
        return mean_risk(w, t.train) + 30 * np.mean(distances)

    t.descends(objective)


def test_mixup_scores_each_label_with_its_own_domains_head(trial, monkeypatch):
    shares = np.array([0.2, 0.5, 0.9])
    monkeypatch.setattr(mixup, "beta", lambda concentration, uniform: tf.constant(shares))
    t = trial("mixup", toy.benchmark(shared=False)).step()

    def blended(w, share, own, other):
        z = features(w, share * own[1] + (1 - share) * other[1])
        losses = [entropies(logits(w, z, d)[:, : (2, 4, 3)[d]], y) for d, _, y in (own, other)]
        return np.mean(share * losses[0] + (1 - share) * losses[1])

    pairs = list(zip(shares, t.train, t.train[1:] + t.train[:1], strict=True))
    t.descends(lambda w: np.mean([blended(w, *pair) for pair in pairs]))


@pytest.mark.parametrize("concentration", [0.1, 1, 10])
def test_blends_follow_the_beta_law(concentration):
    drawn = beta(concentration, tf.constant(np.arange(4096) / 4096, tf.float32)).numpy()
    law = stats.beta(concentration, concentration)
    np.testing.assert_allclose([drawn.mean(), drawn.var()], [law.mean(), law.var()], rtol=5e-3)


def test_group_dro(trial):
    t = trial("group_dro", dro_step_size=5).step()
    shares = softmax(t.weights["log_shares"][0])
    shares[list(ORDER)] *= np.exp(5 * risks(t.weights, t.train).numpy())
    shares /= shares.sum()
    np.testing.assert_allclose(np.exp(t.update.values["log_shares"][0]), shares, rtol=1e-7)
    t.descends(lambda w: shares[list(ORDER)] @ risks(w, t.train).numpy())


before_and_after_the_delay = pytest.mark.parametrize(("delay", "weight"), [(0.31, 1), (0.3, 50)])


@before_and_after_the_delay
def test_irm(trial, delay, weight):
    t = trial("irm", irm_weight=50, irm_delay=delay).step()

    def in_factor(z, labels):
        return slope(lambda factor: tf.reduce_mean(entropies(factor * z, labels)), np.float64(1))

    def objective(w):
        scored = [(logits(w, features(w, x)), y) for _, x, y in t.train]
        products = [in_factor(z[::2], y[::2]) * in_factor(z[1::2], y[1::2]) for z, y in scored]
        return mean_risk(w, t.train) + weight * np.mean(products)

    t.descends(objective)
    mild, full = t.method.phases()
    assert (mild.length, set(full.resets)) == (round(100 * delay), {"extractor", "heads"})


@before_and_after_the_delay
def test_vrex(trial, delay, weight):
    t = trial("vrex", vrex_weight=50, vrex_delay=delay).step()
    t.descends(lambda w: mean_risk(w, t.train) + weight * np.var(risks(w, t.train)))


def moments(maps):
    axes = {"axis": (-3, -2), "keepdims": True}
    return np.mean(maps, **axes), np.sqrt(np.var(maps, **axes) + 1e-6)


def test_mixstyle(trial):
    t = trial("mixstyle", mixstyle_alpha=5, mixstyle_probability=1).step()
    images, labels = (np.concatenate([part[i] for part in t.train]) for i in (1, 2))
    restyled = {}

    def blend(stage, maps):
        """Draws the shares and partners as the step does, and holds the statistics fixed."""
        if stage not in restyled:
            keys = tf.random.stateless_uniform([24], t.context.seed(f"stage{stage}/partner"))
            share = beta(5, t.context.noise(f"stage{stage}/share", (3, 8))).numpy()
            share, partner = share.reshape(24, 1, 1, 1), np.argsort(keys)
            own = moments(maps)
            restyled[stage] = *own, *(share * x + (1 - share) * x[partner] for x in own)
        mean, deviation, new_mean, new_deviation = restyled[stage]
        return new_deviation * (maps - mean) / deviation + new_mean

    def objective(w):
        return np.mean(entropies(logits(w, features(w, images, blend)), labels))

    assert t.update.metrics["loss/supervised"].numpy() == pytest.approx(objective(t.weights))
    t.descends(objective)


def test_mixstyle_mixes_as_often_as_it_is_told(trial):
    t = trial("mixstyle", mixstyle_alpha=5, mixstyle_probability=0.25)
    maps = tf.constant(t.rng.normal(size=(3, 2, 4, 4, 2)))
    outputs = [t.method.mix(maps, t.engine.context(number(n)), "here") for n in range(60)]
    assert 7 <= sum(not np.allclose(output, maps) for output in outputs) <= 23
