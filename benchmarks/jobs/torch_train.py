"""MLP training on CPU in one process, or in N at once (a sweep, or mp.spawn). argv: processes steps"""

import multiprocessing as mp
import sys

import torch
from torch import nn


def train(seed):
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 10))
    X = torch.randn(4096, 256)
    Y = torch.randint(10, (4096,))
    for s in range(int(sys.argv[2])):
        i = s * 256 % 4096
        net.zero_grad()
        loss = nn.functional.cross_entropy(net(X[i : i + 256]), Y[i : i + 256])
        loss.backward()
        with torch.no_grad():
            for p in net.parameters():
                p -= 0.1 * p.grad
    return loss.item()


n = int(sys.argv[1])
print([train(0)] if n == 1 else mp.Pool(n).map(train, range(n)))
