"""Accelerate, with gradient accumulation. Also runs under `accelerate launch`. Lines marked `+` are the added ones."""

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cfreg  # +

train, test = cfreg.datasets.load_adult()
torch.manual_seed(0)
accelerator = Accelerator(gradient_accumulation_steps=2)
model = nn.Sequential(nn.Linear(train.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
reg = cfreg.ConditionalFairnessRegularizer(model, target="decision")  # + not passed to prepare()
accelerator.register_for_checkpointing(reg)  # + so that save_state and load_state include it
loader = DataLoader(TensorDataset(train.x, train.y, train.f, train.s), 256, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 2e-3), loader)

for _ in range(10):
    for x, y, f, s in loader:
        with accelerator.accumulate(model):
            loss = nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], y)
            loss = loss + reg.penalty(None, f, s)  # +
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            if accelerator.sync_gradients:  # +
                reg.adversary_step()  # + on both micro-batches

with torch.no_grad():
    decisions = accelerator.unwrap_model(model)(test.x.to(accelerator.device)) > 0
accelerator.print(cfreg.audit(decisions, f=test["occupation"], s=test["sex"], y=test.y))  # +
accelerator.end_training()
