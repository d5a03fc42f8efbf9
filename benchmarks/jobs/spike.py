"""Computes for 3 s, holds 600 MiB for a moment (as when saving a result), and ends."""

import resource
import time

e = time.time() + 3.1
while time.time() < e:
    pass
x = bytearray(b"x") * (600 << 20)
del x
print("true peak", resource.getrusage(0).ru_maxrss >> 10, "MiB")
