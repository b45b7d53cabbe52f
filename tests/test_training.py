import pandas as pd
import pytest
import torch
from torch import nn

from cfreg import training
from tests.support import Regularizer, Variant, assert_same, network

ROWS, HELD = (Variant("representation", "mixed").batch(seed, 256) for seed in (0, 1))


def train(regularizer, change=None, **changes):
    model = network()
    if change:
        change(model)
    options = {"x": ROWS.x, "y": ROWS.y, "f": ROWS.f, "s": ROWS.s, "epochs": 3, "batch_size": 128} | changes
    return model, training.train(model.encoder, model.head, regularizer, **options)


def test_the_adversary_trains_on_z_encoded_again_after_the_update():
    class Spy:
        def penalty(self, z, f, s):
            calls.append(("penalty", z.detach()))
            return z.square().mean()

        def adversary_step(self, z, f, s):
            calls.append(("step", z))

    calls = []
    model, _ = train(Spy(), epochs=1, batch_size=256)
    assert [name for name, _ in calls] == ["penalty", "step"]
    torch.testing.assert_close(calls[0][1].sum(0), network().encoder(ROWS.x).sum(0))
    torch.testing.assert_close(calls[1][1].sum(0), model.encoder(ROWS.x).sum(0))


def test_weight_zero_is_the_plain_model_and_containers_do_not_matter():
    assert_same(train(Regularizer(weight=0))[0], train(None)[0])
    frame = pd.DataFrame(ROWS.f, index=range(1000, 1256))
    assert_same(
        train(Regularizer(), f=frame, y=pd.Series(ROWS.y.numpy()), s=ROWS.s.tolist(), sample_weight=[2] * 256)[0],
        train(Regularizer())[0],
    )


def test_step_two_stops_after_twenty_epochs_without_gain_and_keeps_the_best_head():
    model, history = train(None, epochs=60, validation=(HELD.x, HELD.y))
    scores = history.validation_accuracy
    assert len(scores) - 1 - scores.index(max(scores)) == 20
    assert ((model(HELD.x)[:, 0] > 0) == HELD.y).float().mean() == max(scores)
    assert_same(model.encoder, train(None, epochs=60)[0].encoder)


def test_step_two_improves_an_untrained_head():
    head = nn.Linear(5, 2)
    scores = training.fine_tune_head(
        nn.Identity(), head, x=ROWS.x, y=ROWS.y, validation=(HELD.x, HELD.y), batch_size=32
    )
    assert max(scores) > 0.8


def test_step_two_is_refused_for_decisions():
    with pytest.raises(ValueError, match="Step II"):
        train(Regularizer(target="decision"), validation=(HELD.x, HELD.y))


def test_the_second_encoding_leaves_no_trace_and_the_head_cannot_change_z():
    def stochastic(model):
        model.encoder.extend([nn.BatchNorm1d(8), nn.Dropout()])

    def relu_first(inplace):
        return lambda model: setattr(model, "head", nn.Sequential(nn.ReLU(inplace), model.head))

    assert_same(train(Regularizer(weight=0), stochastic)[0], train(None, stochastic)[0])
    assert_same(train(Regularizer(), relu_first(True))[0], train(Regularizer(), relu_first(False))[0])


@pytest.mark.parametrize(
    ("target", "changes", "cause"),
    [
        ("mean", {}, "needs criterion="),
        ("representation", {"y": ROWS.y + 1}, "numbered 0 to 1"),
        ("representation", {"validation": (HELD.x, HELD.y[:9])}, "validation's y has 9 rows"),
        ("representation", {"validation": (HELD.x, HELD.x[:, 1])}, "one class per row"),
    ],
)
def test_labels_that_the_loss_would_misread_are_refused(target, changes, cause):
    with pytest.raises(ValueError, match=cause):
        train(Regularizer(target=target), **changes)
