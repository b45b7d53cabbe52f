"""Lightning needs no adapter: as an attribute, the regularizer is checkpointed and resumed with the module.

The model that ships is an average of the weights. It lags the penalty, so its gap is only reported during the run, and
`finish` brings it within the budget at the end.

`python with_lightning.py 2` trains in two processes. Lines marked `+` are the added ones.
"""

import sys

import lightning
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, TensorDataset, random_split

import cfreg  # +

FAIRNESS = {"target": "decision", "max_gap": 0.08}  # +


class Classifier(lightning.LightningModule):
    def __init__(self, inputs):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(inputs, 60), nn.ReLU(), nn.Linear(60, 1))
        self.average = AveragedModel(self.net, multi_avg_fn=get_ema_multi_avg_fn(0.98)).requires_grad_(False)
        self.reg = cfreg.ConditionalFairnessRegularizer(self.net, **FAIRNESS)  # +

    def training_step(self, batch):
        x, y, f, s = batch
        loss = nn.functional.binary_cross_entropy_with_logits(self.net(x)[:, 0], y)
        loss = loss + self.reg(f=f, s=s)  # +
        self.log_dict(self.reg.stats())  # + the same on every rank
        return loss

    def on_train_batch_end(self, *_):
        self.average.update_parameters(self.net)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        """The first loader's rows go to the network, and steer it. The second's go to the average, and only report."""
        x, y, f, s = batch
        steer = dataloader_idx == 0
        z = (self.net if steer else self.average)(x)
        self.log("validation_loss", nn.functional.binary_cross_entropy_with_logits(z[:, 0], y), sync_dist=True)
        self.reg.validate(z, f=f, s=s, steer=steer and self.trainer.state.fn == "fit")  # +

    def on_validation_epoch_end(self):
        self.log("average_gap", self.reg.stats()["validation_gap"], prog_bar=True)  # + that of the latest loader

    def configure_optimizers(self):
        return torch.optim.Adam(self.net.parameters(), 2e-3)


if __name__ == "__main__":
    devices = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    lightning.seed_everything(0)
    train, test = cfreg.datasets.load_adult()
    module = Classifier(train.x.shape[1])
    trainer = lightning.Trainer(
        max_epochs=16, accelerator="cpu", devices=devices, logger=False, enable_checkpointing=False
    )
    seen, *validation, held = random_split(TensorDataset(train.x, train.y, train.f, train.s), [0.5, 0.1, 0.05, 0.35])
    trainer.fit(module, DataLoader(seen, 256 // devices, shuffle=True), [DataLoader(own, 2_048) for own in validation])

    shipped = module.average.module
    x, y, f, s = held.dataset[held.indices[trainer.global_rank :: devices]]  # + each rank brings its own rows
    record = cfreg.ConditionalFairnessRegularizer(shipped, **FAIRNESS).finish(x, f=f, s=s, y=y)  # +
    if trainer.is_global_zero:
        print(record, cfreg.audit(shipped(test.x) > 0, f=test["occupation"], s=test["sex"], y=test.y), sep="\n")  # +
    if devices > 1:  # Lightning leaves a gloo group open, and its threads can abort a process that is exiting
        torch.distributed.destroy_process_group()
