"""Things that last far less than a period: `children`, or `naps`."""

import os
import sys
import time

import job


def children():
    """Gives the CPU time that the kernel says each child used."""
    used = {}
    for _ in range(200):
        child = os.fork()
        if child == 0:
            sum(range(50_000))
            os._exit(0)
        usage = os.wait4(child, 0)[2]
        used[child] = usage.ru_utime + usage.ru_stime
    return used


def naps():
    """Gives how long that took."""
    start = time.monotonic()
    while time.thread_time() < 0.6:
        time.sleep(0.00002)
    return time.monotonic() - start


job.result(figure=globals()[sys.argv[1]]())
