"""Things that last far less than a period: `children`, `naps` or `threads`."""

import os
import sys
import threading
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


def threads():
    """Gives how long they slept, one after the other."""
    slept = []

    def sleep():
        start = time.monotonic()
        time.sleep(0.003)
        slept.append(time.monotonic() - start)

    for _ in range(400):
        thread = threading.Thread(target=sleep)
        thread.start()
        thread.join()
    return sum(slept)


job.result(figure=globals()[sys.argv[1]]())
