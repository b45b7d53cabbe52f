"""A torch loop on a table whose F has text and a credit score, and whose S is known for only some applicants."""

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cfreg

random, n, seen, held = np.random.default_rng(0), 120_000, 30_000, 60_000
male = random.random(n) < 0.55
loans = pd.DataFrame(
    {
        "product": random.choice(["car", "home", "card"], n),
        "score": pd.array(random.normal(680 + 15 * male, 50).round(), dtype="Int64"),
        "savings": random.normal(size=n),
        "tenure": random.normal(2.0 * male - 1),  # a proxy for sex
        "sex": np.where(random.random(n) < 1 / 3, np.where(male, "M", "F"), None),
    }
)
numbers = loans[["score", "savings", "tenure"]].astype(float)
x = torch.tensor(((numbers - numbers[:seen].mean()) / numbers[:seen].std()).to_numpy(np.float32))
y = torch.bernoulli((1.3 + x @ torch.tensor([1.2, 1, 0.7])).sigmoid(), generator=torch.manual_seed(0))
FAIR = ["product", "score"]

model = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
reg = cfreg.ConditionalFairnessRegularizer(model, threshold=0.8, max_gap=0.05, continuous=["score"])  # +

# A DataLoader cannot collate a missing label or a pandas row. So it loads positions, by which F and S are looked up.
loader = DataLoader(TensorDataset(x[:seen], y[:seen], torch.arange(seen)), 512, shuffle=True)
for _ in range(10):
    for inputs, labels, positions in loader:
        batch = loans.iloc[positions.numpy()]  # +
        loss = nn.functional.binary_cross_entropy_with_logits(model(inputs)[:, 0], labels)
        loss = loss + reg(f=batch[FAIR], s=batch.sex)  # +
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():  # +
        reg.validate(model(x[seen:held]), f=loans[FAIR][seen:held], s=loans.sex[seen:held])  # +
reg.remove()  # +

new, approved = loans[held:], model(x[held:])[:, 0].sigmoid() > 0.8
print(cfreg.audit(approved, f=new[FAIR], s=new.sex, y=y[held:], continuous=["score"]))
