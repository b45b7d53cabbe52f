"""Lightning needs no adapter: as an attribute, the regularizer is checkpointed and resumed with the module.

`python with_lightning.py 2` trains in two processes. Lines marked `+` are the added ones.
"""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import cfreg  # +


class Classifier(lightning.LightningModule):
    def __init__(self, inputs):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(inputs, 60), nn.ReLU(), nn.Linear(60, 1))
        self.reg = cfreg.ConditionalFairnessRegularizer(self.net, target="decision")  # +

    def training_step(self, batch):
        x, y, f, s = batch
        loss = nn.functional.binary_cross_entropy_with_logits(self.net(x)[:, 0], y)
        loss = loss + self.reg(f=f, s=s)  # +
        self.log_dict(self.reg.stats())  # + the same on every rank
        return loss

    def validation_step(self, batch):
        x, y, f, s = batch
        self.log(
            "validation_loss", nn.functional.binary_cross_entropy_with_logits(self.net(x)[:, 0], y), sync_dist=True
        )
        self.reg.validate(f=f, s=s)  # + the gap that is closed is now that of these rows

    def on_validation_epoch_end(self):
        self.log("held_out_gap", self.reg.stats()["validation_gap"], prog_bar=True)  # +

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 2e-3)


if __name__ == "__main__":
    devices = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    lightning.seed_everything(0)
    train, test = cfreg.datasets.load_adult()
    module = Classifier(train.x.shape[1])
    trainer = lightning.Trainer(
        max_epochs=14, accelerator="cpu", devices=devices, logger=False, enable_checkpointing=False
    )
    seen, held = random_split(TensorDataset(train.x, train.y, train.f, train.s), [0.75, 0.25])
    trainer.fit(module, DataLoader(seen, 512 // devices, shuffle=True), DataLoader(held, 2_048))
    if trainer.is_global_zero:
        print(cfreg.audit(module.net(test.x) > 0, f=test["occupation"], s=test["sex"], y=test.y))  # +
    if devices > 1:  # Lightning leaves a gloo group open, and its threads can abort a process that is exiting
        torch.distributed.destroy_process_group()
