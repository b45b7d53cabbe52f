"""A plain PyTorch loop. Lines marked `+` are the added ones."""

import torch
from torch import nn

import cfreg  # +

train, test = cfreg.datasets.load_adult()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(train.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
optimizer = torch.optim.Adam(model.parameters())
reg = cfreg.ConditionalFairnessRegularizer(model, target="decision")  # +

for _ in range(20):
    for rows in torch.randperm(len(train)).split(512):
        loss = nn.functional.binary_cross_entropy_with_logits(model(train.x[rows])[:, 0], train.y[rows])
        loss = loss + reg(f=train.f[rows], s=train.s[rows])  # +
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(cfreg.audit(model(test.x) > 0, f=test["occupation"], s=test["sex"], y=test.y))  # +
