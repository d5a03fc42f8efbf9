"""Heat flow in NumPy. Each step makes and frees a few large arrays, as most array code does."""

import sys

import numpy as np

plate = np.zeros((400, 400))
plate[0] = 100
for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 300):
    vertical = plate[2:, 1:-1] + plate[:-2, 1:-1]
    horizontal = plate[1:-1, 2:] + plate[1:-1, :-2]
    plate[1:-1, 1:-1] = 0.2 * (vertical + horizontal + plate[1:-1, 1:-1])
    del vertical, horizontal
print(f"answer {plate.sum():.6f}")
