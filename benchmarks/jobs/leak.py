"""Keeps every batch (100 MB a second). argv: leak|fixed [seconds to sleep after each batch]"""

import sys
import time

import numpy as np

kept, total = [], 0
for i in range(70):
    t = time.monotonic()
    a = np.full(1_250_000, float(i))
    total += a.sum()
    if sys.argv[2:]:
        time.sleep(float(sys.argv[2]))
    while time.monotonic() - t < 0.1:
        a.sum()
    if sys.argv[1] == "leak":
        kept.append(a)
print(total)
