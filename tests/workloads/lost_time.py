"""Reads the clock in a loop, and prints the percentage of its time that fell into gaps."""

import time

lost = 0
start = last = time.monotonic_ns()
while last - start < 3e9:
    now = time.monotonic_ns()
    if now - last > 3000:
        lost += now - last
    last = now
print(f"{100 * lost / (last - start):.2f}")
