"""skorch: F and S travel in the dict that is X. Lines marked `+` are the added ones."""

import skorch
import torch
from torch import nn

import cfreg  # +


class Network(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 60), nn.ReLU(), nn.Linear(60, 1))

    def forward(self, x, f=None, s=None):  # + skorch passes every key, and a prediction needs only x
        return self.layers(x)[:, 0]


class FairNet(skorch.NeuralNetBinaryClassifier):
    def initialize_module(self):  # + in a list, or skorch would take the regularizer for a module to optimize
        super().initialize_module()
        self.fairness_ = [cfreg.ConditionalFairnessRegularizer(self.module_, target="decision", max_gap=0.08)]
        return self

    def get_loss(self, y_pred, y_true, X=None, training=False):  # + in validation it adds 0
        return super().get_loss(y_pred, y_true, X, training) + self.fairness_[0](f=X["f"], s=X["s"])


torch.manual_seed(0)
train, test = cfreg.datasets.load_adult()
seen, held = torch.randperm(len(train)).split([18_000, len(train) - 18_000])
net = FairNet(
    Network(train.x.shape[1]), optimizer=torch.optim.Adam, lr=2e-3, batch_size=256, iterator_train__shuffle=True
)
net.fit({"x": train.x[seen], "f": train.f[seen], "s": train.s[seen]}, train.y[seen])
print(net.fairness_[0].finish(train.x[held], f=train.f[held], s=train.s[held]))  # +
print(cfreg.audit(net.predict(test.x), f=test["occupation"], s=test["sex"], y=test.y))  # +
