"""DistributedDataParallel: `torchrun --standalone --nproc-per-node 2 with_torchrun.py`.

The split is the hardest there is, women on rank 0 and men on rank 1, so that neither can see a gap by itself.
Lines marked `+` are the added ones.
"""

import torch
import torch.distributed as dist
from torch import nn

import cfreg  # +

dist.init_process_group("gloo")
train, test = cfreg.datasets.load_adult(include_sensitive=True)
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(train.x.shape[1], 60), nn.ReLU(), nn.Linear(60, 1))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(model.parameters())
reg = cfreg.ConditionalFairnessRegularizer(model, target="decision")  # + finds the other ranks by itself

for _ in range(30):
    for batch in torch.randperm(len(train)).split(512):
        rows = batch[train.s[batch] == dist.get_rank()]
        losses = nn.functional.binary_cross_entropy_with_logits(
            model(train.x[rows])[:, 0], train.y[rows], reduction="sum"
        )
        loss = losses * dist.get_world_size() / len(batch)  # the mean over both ranks' rows, once DDP has averaged
        loss = loss + reg(f=train.f[rows], s=train.s[rows])  # + every rank calls, even with no rows
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

if dist.get_rank() == 0:
    print(cfreg.audit(net(test.x) > 0, f=test["occupation"], s=test["sex"], y=test.y))  # +
dist.destroy_process_group()
