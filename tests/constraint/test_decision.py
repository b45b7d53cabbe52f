"""The decision and mean targets: shapes, thresholds, and the warnings."""

import pytest
import torch

import cfreg
from tests.support import Regularizer, Variant, recorded, response

VARIANT = Variant("decision", "categorical")
BATCH = VARIANT.batch(0, 256)


def penalties(shape, **options):
    reg = Regularizer(target="decision", **options)
    return [reg(shape(VARIANT.z(b)), f=b.f, s=b.s).item() for b in map(VARIANT.batch, range(5))]


@pytest.mark.parametrize("threshold", [0.5, 0.8])
@pytest.mark.parametrize(
    ("shape", "from_logits"),
    [
        (lambda z: z[:, None], True),
        (lambda z: torch.stack([z * 0 + 3, z + 3], 1), True),
        (torch.sigmoid, False),
        (lambda z: torch.stack([z * 0, z], 1).softmax(1), False),
    ],
)
def test_every_form_of_binary_scores_is_the_same(shape, from_logits, threshold):
    expected = penalties(lambda z: z - torch.tensor(threshold).logit())
    assert penalties(shape, from_logits=from_logits, threshold=threshold) == pytest.approx(expected, abs=1e-5)


def test_class_probabilities_equal_their_logits():
    def classes(z):
        return torch.stack([-z, z * 0 + 1, z], 1)

    assert penalties(lambda z: classes(z).softmax(1), from_logits=False) == pytest.approx(penalties(classes), abs=1e-5)


def test_with_the_adversary_at_its_bound_the_penalty_is_a_multiple_of_the_gap():
    reg, z = Regularizer(target="decision").fit(f=BATCH.f, s=BATCH.s), 1e4 * VARIANT.z(BATCH)
    for _ in range(150):
        penalty = reg(z, f=BATCH.f, s=BATCH.s)
    gap = cfreg.metrics.delta_cf(z > 0, f=BATCH.f, s=BATCH.s)
    assert (penalty.item(), reg.stats()["gap"]) == pytest.approx((1.5 * gap, gap), abs=1e-4)


def test_a_stratum_with_one_group_is_not_pushed():
    reg, alone = Regularizer(target="decision"), BATCH.f["dept"] == "law"
    s = BATCH.s.copy()
    s[alone] = "m"
    for _ in range(20):
        reg(VARIANT.z(BATCH), f=BATCH.f, s=s)
    gradient = response(reg, VARIANT.z(BATCH), BATCH.f, s)[1]
    assert not gradient[alone].any() and gradient[~alone].all()
    assert reg.stats()["coverage"] == pytest.approx(1 - alone.mean())


@pytest.mark.parametrize("kind", ["categorical", "continuous"])
def test_the_mean_target_follows_the_units_of_the_output(kind):
    def gradient(scale):
        variant, reg = Variant("mean", kind), Regularizer(target="mean", max_gap=0.2 * scale)
        for batch in map(variant.batch, range(20)):
            reg(z := scale * (variant.z(batch) + 10), f=batch.f, s=batch.s)
        return response(reg, z, batch.f, batch.s)[1] / scale, reg.stats()["gap"] / scale

    torch.testing.assert_close(gradient(50_000), gradient(1), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        (lambda z: z[:, None, None].expand(-1, 4, 2), {}, "select="),
        (lambda z: z[:, None].expand(-1, 3), {"threshold": 0.8}, "binary decisions"),
        (lambda z: z, {"from_logits": False}, "outside 0 to 1"),
    ],
)
def test_refusals(shape, options, cause):
    with pytest.raises(ValueError, match=cause):
        penalties(shape, **options)


def warnings_from(z, options=None, **changes):
    reg = Regularizer(target="decision", **options or {})
    with recorded() as messages:
        for _ in range(600):
            reg(z, **{"f": BATCH.f, "s": BATCH.s} | changes)
    return messages


@pytest.mark.parametrize(
    ("shape", "options", "changes", "cause"),
    [
        (lambda z: 0.5 + z.tanh() / 9, {}, {}, "from_logits=False"),
        (lambda z: z - 100, {}, {}, "collapsed"),
        (lambda z: z, {"max_gap": 0.02}, {}, ", over max_gap=0.02"),
        (lambda z: z, {}, {"f": BATCH.s}, "F nearly determines S"),
        (lambda z: z, {}, {"f": BATCH.x[:, 2] + 0.1 * BATCH.x[:, 3]}, "F nearly determines S"),
    ],
)
def test_a_run_that_went_wrong_warns_once(shape, options, changes, cause):
    assert sum(cause in message for message in warnings_from(shape(VARIANT.z(BATCH)), options, **changes)) == 1


def test_probabilities_whose_sigmoid_is_hidden_stop_the_run():
    with pytest.raises(ValueError, match="from_logits=False"):
        warnings_from(1 / (1 + (-VARIANT.z(BATCH)).exp()), {})


@pytest.mark.parametrize(
    ("target", "squash"),
    [
        ("decision", torch.sigmoid),
        (None, torch.sigmoid),
        ("decision", lambda z: torch.stack([-z, z, 0 * z], 1).softmax(1)),
    ],
)
def test_what_a_sigmoid_or_softmax_has_made_is_read_as_probabilities(target, squash):
    found, told, resumed = (Regularizer(target=target, from_logits=logits) for logits in (True, False, True))
    z = squash(0.01 * VARIANT.z(BATCH))
    penalties = [[reg(z, f=BATCH.f, s=BATCH.s) for _ in range(5)] for reg in (found, told)]
    resumed.load_state_dict(found.state_dict())
    assert penalties[0] == penalties[1] and penalties[0][-1] != 0
    assert resumed(z, f=BATCH.f, s=BATCH.s) == told(z, f=BATCH.f, s=BATCH.s)


def test_a_sound_run_does_not_warn():
    assert not warnings_from(VARIANT.z(BATCH))
    assert not warnings_from(VARIANT.z(BATCH), {"max_gap": 0.02, "weight": 0})


def test_the_budget_leaves_weight_alone():
    reg = VARIANT.warmed(30, max_gap=0.01, weight=2)
    assert reg.weight == 2 and reg.stats()["weight"] > VARIANT.warmed(30, max_gap=0.99, weight=2).stats()["weight"]
