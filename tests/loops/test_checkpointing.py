import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.support import Variant, assert_same, network, total_loss


def checkpointed(reentrant):
    return lambda model, reg, batch: total_loss(
        lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=reentrant), reg, batch
    )


def test_recomputation_changes_nothing_and_captures_nothing(variant):
    model, reg = variant.trained(loss=checkpointed(False))
    assert_same(model, variant.trained()[0])
    with pytest.raises(RuntimeError, match="captured nothing"):
        reg(f=None, s=[])


def test_a_select_that_saves_tensors():
    variant = Variant("representation", "mixed")
    assert_same(variant.trained(loss=checkpointed(False), select=torch.exp)[0], variant.trained(select=torch.exp)[0])


def test_reentrant_checkpointing_is_refused(variant):
    model = network()
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        checkpointed(True)(model, variant.regularizer(model), variant.batch(0))
