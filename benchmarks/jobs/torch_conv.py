"""A small convolutional network whose activations are too large for malloc to keep."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.Conv2d(32, 32, 3, padding=1),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, 10),
)
x, y = torch.randn(32, 3, 96, 96), torch.randint(10, (32,))
optimiser = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(8):
    optimiser.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimiser.step()
print(repr(loss.item()))
