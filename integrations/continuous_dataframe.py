"""Continuous and mixed F straight from a DataFrame, to a stated budget. Lines marked `+` are the added ones."""

import pandas as pd
import torch
from torch import nn

import cfreg  # +

train, test = cfreg.datasets.load_adult()
people, applicants = pd.DataFrame(train.columns), pd.DataFrame(test.columns)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(train.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
optimizer = torch.optim.Adam(model.parameters())

quantities = ["hours-per-week", "education-num"]  # + integers, which would otherwise be taken as categories
fair = [*quantities, "workclass"]  # +
reg = cfreg.ConditionalFairnessRegularizer(model, target="decision", max_gap=0.05, continuous=quantities)  # +

for _ in range(20):
    for rows in torch.randperm(len(train)).split(512):
        batch = people.iloc[rows.numpy()]
        loss = nn.functional.binary_cross_entropy_with_logits(model(train.x[rows])[:, 0], train.y[rows])
        loss = loss + reg(f=batch[fair], s=batch["sex"])  # +
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(cfreg.audit(model(test.x) > 0, f=applicants[fair], s=applicants["sex"], y=test.y, continuous=quantities))  # +
