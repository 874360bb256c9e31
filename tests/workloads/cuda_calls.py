"""`cuda_calls.py LIBCUDA [fork | LIBCUPTI]`: calls NVIDIA's libraries through ctypes."""

import ctypes
import os
import sys
import threading

import job
import tally

cuda = ctypes.CDLL(sys.argv[1])
NO_KERNEL = (None, 1, 1, 1, 1, 1, 1, 0, None, None, None)


def initialize():
    with tally.call("cuInit"):
        cuda.cuInit(0)  # mark: init


def forward():
    for _ in range(30):
        with tally.call("cuLaunchKernel"):
            cuda.cuLaunchKernel(*NO_KERNEL)  # mark: forward


def backward():
    for _ in range(20):
        with tally.call("cuLaunchKernel"):
            cuda.cuLaunchKernel_ptsz(*NO_KERNEL)  # mark: backward


def flush(cupti):
    for _ in range(7):
        with tally.call("cuptiActivityFlushAll"):
            cupti.cuptiActivityFlushAll(0)  # mark: flush


def train():
    # The calls at the gate let the test see when the probes are set.
    waiting = threading.Thread(target=job.gate)
    waiting.start()
    initialize()
    while waiting.is_alive():
        initialize()
        waiting.join(0.01)
    forward()
    other = threading.Thread(target=backward)
    other.start()
    other.join()


def main():
    if sys.argv[2:] == ["fork"]:
        child = os.fork()
        if child:
            return os.waitpid(child, 0)[1] != 0
        train()
    elif sys.argv[2:]:
        flush(ctypes.CDLL(sys.argv[2]))
    else:
        train()
    tally.results()
    return 0


sys.exit(main())
