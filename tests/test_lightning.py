import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from tests.support import assert_same, network, total_loss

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


def fit(module, epochs, checkpoint=None):
    trainer = lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, DataLoader(range(3)), DataLoader([9]), ckpt_path=checkpoint)
    return trainer


def test_an_attribute_resumes_exactly(variant, tmp_path):
    fit(Module(variant), 1).save_checkpoint(tmp_path / "half.ckpt")
    fit(resumed := Module(variant), 2, tmp_path / "half.ckpt")
    fit(straight := Module(variant), 2)
    assert_same(resumed, straight)
    assert straight.reg.stats()["coverage"] > 0.9 and list(straight.reg.stats())[-1].startswith("validation_")
