"""Whole training runs with the defaults, one seed each. docs/results/ has the means over seeds."""

from dataclasses import replace

import pytest
import torch

import cfreg
from benchmarks import loop, methods, synthetic
from tests.support import recorded

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.slow]  # a sound run raises no false alarm


def scores(task, part=None, seed=0, **options):
    predict = methods.regularized(task, seed, **options)
    accuracy, part = (predict(task.test) == task.test.y).float().mean(), getattr(task, part or "test")
    return accuracy, task.true_gap(predict) if task.true_gap else cfreg.metrics.delta_cf(
        predict(part), f=part.f, s=part.s, categorical=True
    )


@pytest.mark.parametrize(
    ("name", "options", "least_accuracy", "largest_gap"),
    [
        ("adult", {"target": "decision"}, 0.82, 0.04),
        ("dutch", {"target": "decision"}, 0.798, 0.02),
        ("compas", {"target": "decision"}, 0.662, 0.035),
        ("adult-intersections", {"target": "decision"}, 0.82, 0.09),
        ("adult-sparse", {"target": "decision"}, 0.825, 0.12),  # its noise floor is 0.085, and seeds differ by 0.005
    ],
)
def test_real_data(real_data, name, options, least_accuracy, largest_gap):
    accuracy, gap = scores(real_data(name), **options)
    assert accuracy >= least_accuracy and gap <= largest_gap


def test_rows_that_are_alike_do_not_make_the_gap_wander(real_data):
    """The Dutch census has few kinds of row."""
    gaps = [scores(real_data("dutch"), "train", seed, target="decision")[1] for seed in range(5)]
    assert sum(gaps) / len(gaps) <= 0.015


@pytest.mark.parametrize(
    ("name", "least_accuracy", "largest_gap"), [("adult", 0.80, 0.055), ("dutch", 0.80, 0.03), ("compas", 0.65, 0.035)]
)
def test_a_representation_keeps_its_skill_in_a_short_loop(real_data, name, least_accuracy, largest_gap):
    """Its last step wanders, so this takes three seeds. Their mean gap differs by 0.007 between processors."""
    runs = [scores(real_data(name), seed=seed, target="representation", weight=20) for seed in range(3)]
    accuracy, gap = torch.tensor(runs).mean(0)
    assert accuracy >= least_accuracy and gap <= largest_gap


@pytest.mark.parametrize(("budget", "least_accuracy"), [(0.05, 0.831), (0.1, 0.84)])
def test_a_budget_is_spent_but_not_exceeded(real_data, budget, least_accuracy):
    accuracy, gap = scores(real_data("adult"), "train", target="decision", max_gap=budget)
    assert accuracy >= least_accuracy and budget - 0.02 <= gap <= budget + 0.015


@pytest.mark.parametrize(
    ("options", "least_accuracy", "gaps"),
    [
        ({"target": "representation", "weight": 20}, 0.70, (0, 0.04)),
        ({"target": "decision"}, 0.745, (0, 0.025)),
        ({"target": "decision", "propensity": "logistic"}, 0.745, (0, 0.035)),
        ({"target": "decision", "max_gap": 0.1}, 0.77, (0.05, 0.13)),
        ({"target": "decision", "max_gap": 0.1, "propensity": "logistic"}, 0.77, (0.05, 0.13)),
    ],
)
def test_continuous_f(options, least_accuracy, gaps):
    accuracy, gap = scores(synthetic.continuous(), **options)
    assert accuracy >= least_accuracy and gaps[0] <= gap <= gaps[1]


def test_a_representation_closes_the_gap_when_a_wide_layer_gives_s_away():
    accuracy, gap = scores(synthetic.strata(2), target="representation", weight=20)
    assert accuracy >= 0.70 and gap <= 0.05


def test_three_classes():
    task = synthetic.continuous(classes=3)
    assert scores(task, target="decision")[1] < scores(task, target="decision", weight=0)[1] / 4


@pytest.mark.parametrize("name", ["cps-log", "cps-dollars"])
def test_regression(real_data, name):
    task = real_data(name)
    fair, plain = (
        cfreg.metrics.delta_cf(
            methods.regularized(task, 0, target="mean", weight=weight)(task.test),
            f=task.test.f,
            s=task.test.s,
            target="mean",
        )
        for weight in (1, 0)
    )
    assert fair < plain / 10


@pytest.mark.parametrize("labels", [torch.Tensor.long, torch.Tensor.float])
def test_equalized_odds(real_data, labels):
    task = replace(real_data("adult"), epochs=25, decay=True)  # at a constant rate this gap wanders by 0.015
    reg = cfreg.ConditionalFairnessRegularizer(target="decision")
    decisions = loop.predictor(task, loop.fit(task, lambda _, z, batch: reg(z, f=labels(batch.y), s=batch.s), 0))(
        task.test
    )
    assert (
        cfreg.metrics.delta_eo(decisions, y=task.test.y, s=task.test.s) < 0.035
        and (decisions == task.test.y).float().mean() > 0.83
    )


def under_equalized_odds(task, seed, **options):
    """The training rows' gap after each of the last ten epochs, and the final accuracy on the test rows."""
    reg, rows, gaps = cfreg.ConditionalFairnessRegularizer(**options), task.train, []
    model = loop.fit(
        task,
        lambda _, z, batch: reg(z, f=batch.y.long(), s=batch.s),
        seed,
        after_epoch=lambda model: gaps.append(cfreg.metrics.delta_eo(model(rows.x) > 0, y=rows.y, s=rows.s)),
    )
    return gaps[-10:], (loop.predictor(task, model)(task.test) == task.test.y).float().mean()


def test_equalized_odds_hold_at_a_constant_rate(real_data):
    gaps = [gap for seed in range(3) for gap in under_equalized_odds(real_data("adult"), seed, target="decision")[0]]
    assert sum(gaps) / len(gaps) < 0.035


@pytest.mark.parametrize("options", [{}, {"target": "decision"}, {"target": "decision", "max_gap": 0.02}], ids=str)
def test_odds_that_cannot_be_equalized_do_not_swing(real_data, options):
    """One group is far easier to predict. The plain gap is 0.16, and higher prices swing it to 0.3."""
    with recorded():
        gaps, accuracy = under_equalized_odds(real_data("dutch"), 0, **options)
    assert max(gaps) < 0.07 and accuracy > 0.82


def test_demographic_parity_at_another_threshold(real_data):
    task = replace(real_data("adult"), epochs=15)
    reg = cfreg.ConditionalFairnessRegularizer(target="decision", threshold=0.8)
    decisions = loop.fit(task, lambda _, z, batch: reg(z, f=None, s=batch.s), 0)(task.test.x).sigmoid() > 0.8
    assert cfreg.metrics.delta_dp(decisions, s=task.test.s) < 0.015 and decisions.float().mean() > 0.03


def test_mixed_f_with_gaps_that_flip_by_stratum_and_along_a_column():
    generator = torch.Generator().manual_seed(0)
    level, s = torch.randint(2, (2, 16_000), generator=generator)
    amount, noise, luck = torch.randn(3, 16_000, generator=generator)
    leak = (2 * level - 1) * amount.sign() * (s - 0.5)
    y, x = (leak + noise + luck > 0).float(), torch.stack([leak, noise], 1)
    model, reg = torch.nn.Linear(2, 1), cfreg.ConditionalFairnessRegularizer(target="decision")
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for rows in torch.arange(16_000).split(400) * 15:
        z = model(x[rows])[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(z, y[rows])
        optimizer.zero_grad()
        (loss + reg(z, f={"level": level[rows], "amount": amount[rows]}, s=s[rows])).backward()
        optimizer.step()
    cells = 2 * level + (amount > 0)
    assert cfreg.metrics.delta_cf(model(x) > 0, f=cells, s=s) < 0.05 < 0.25 < cfreg.metrics.delta_cf(y, f=cells, s=s)


def test_one_adversary_step_on_the_models_output_does_not_stall(real_data):
    """A stalled run ends near 0.12. With one step the end point swings from seed to seed, hence the mean."""
    task = real_data("adult")

    def gap(seed):
        reg = cfreg.ConditionalFairnessRegularizer(weight=20, adversary_steps=1, seed=seed)
        model = loop.fit(task, lambda _, z, batch: reg(z, f=batch.f, s=batch.s), seed)
        return cfreg.metrics.delta_cf(loop.predictor(task, model)(task.test), f=task.test.f, s=task.test.s)

    assert sum(map(gap, range(3))) / 3 < 0.08


def test_small_batches_close_each_stratums_own_gap(real_data):
    task = replace(real_data("adult"), epochs=3, decay=True)
    accuracy, gap = torch.tensor(
        [scores(task, "train", seed, batch_size=32, target="decision") for seed in range(3)]
    ).mean(0)
    assert accuracy >= 0.82 and gap <= 0.03
