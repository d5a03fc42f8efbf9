"""Small CNN on CPU, fed by DataLoader workers that augment. argv: workers [steps]"""

import sys

import numpy as np
import torch
from torch import nn


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return 32 * int(sys.argv[2])

    def __getitem__(self, i):
        r = np.random.default_rng(i)
        x = r.standard_normal((3, 96, 96), dtype=np.float32)
        x = np.sort(x, axis=1)[:, ::4, ::4] + (i % 4) * 0.1
        return np.ascontiguousarray(x), i % 4


torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 16, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(32 * 81, 4),
)
for x, y in torch.utils.data.DataLoader(Pictures(), 32, num_workers=int(sys.argv[1])):
    net.zero_grad()
    loss = nn.functional.cross_entropy(net(x), y)
    loss.backward()
    with torch.no_grad():
        for p in net.parameters():
            p -= 0.02 * p.grad
print(repr(loss.item()))
