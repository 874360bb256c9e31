"""Uses the CPU until its input closes, prints its age now and then, and exits with 7."""

import os
import select
import sys
import time

start = time.monotonic()
print("pid", os.getpid(), flush=True)
tenths = 0
while not select.select([0], [], [], 0)[0]:
    sum(range(10_000))
    if time.monotonic() - start >= (tenths + 1) / 10:
        tenths += 1
        print("age", tenths / 10, flush=True)
print("finished", flush=True)
sys.exit(7)
