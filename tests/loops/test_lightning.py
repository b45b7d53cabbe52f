import lightning
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

from tests.support import Variant, assert_same, network, total_loss

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Module(lightning.LightningModule):
    def __init__(self, variant):
        super().__init__()
        self.variant, self.net = variant, network()
        self.reg = variant.regularizer(self.net)

    def training_step(self, seed):
        return total_loss(self.net, self.reg, self.variant.batch(int(seed)))

    def validation_step(self, seed):
        self.training_step(seed)
        self.net((batch := self.variant.batch(int(seed))).x)
        self.reg.validate(f=batch.f, s=batch.s)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def new_trainer(epochs, **options):
    return lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit(module, epochs, checkpoint=None):
    trainer = new_trainer(epochs)
    trainer.fit(module, DataLoader(range(3)), DataLoader([9]), ckpt_path=checkpoint)
    return trainer


def test_an_attribute_resumes_exactly(variant, tmp_path):
    fit(Module(variant), 1).save_checkpoint(tmp_path / "half.ckpt")
    fit(resumed := Module(variant), 2, tmp_path / "half.ckpt")
    fit(straight := Module(variant), 2)
    assert_same(resumed, straight)
    assert straight.reg.stats()["coverage"] > 0.9 and list(straight.reg.stats())[-1].startswith("validation_")


def test_a_validation_after_the_fit_leaves_the_saved_state():
    trainer = fit(module := Module(Variant("decision", "categorical", volume=True)), 3)
    saved, figure = module.reg.state_dict(), module.reg.stats()["validation_gap"]
    trainer.validate(module, DataLoader([20, 21]), verbose=False)
    assert module.reg.stats()["validation_gap"] != figure
    assert_same(module.reg, saved)


def test_the_learning_rate_finder_is_not_misled_and_leaves_no_prices(tmp_path):
    def found(weight):
        module = Module(Variant("decision", "categorical"))
        module.lr, module.reg.weight, module.validation_step = 0.01, weight, None
        fresh, tuner = module.reg.state_dict(), Tuner(new_trainer(1, default_root_dir=tmp_path))
        losses = tuner.lr_find(module, DataLoader(range(100))).results["loss"]
        assert_same(module.reg, fresh)
        return torch.tensor(losses[:50])  # At these rates the model stands still, so nothing may seem to be gained.

    assert (found(0) - found(None)).max() < 0.003
