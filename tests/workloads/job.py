"""What the Python workloads share: waiting for the test, and telling it their own figures."""

import json
import os
import time


def gate():
    """Waits until the test opens its gate, if it has set one."""
    folder = os.environ.get("JOB_GATE")
    if folder:
        open(os.path.join(folder, str(os.getpid())), "w").close()
        while not os.path.exists(os.path.join(folder, "open")):
            time.sleep(0.01)


def result(**figures):
    """Prints a line of figures, in one write so that processes do not mix theirs."""
    figures.update(pid=os.getpid(), uid=os.getuid(), token=os.environ.get("JOB_TOKEN"))
    os.write(1, ("result " + json.dumps(figures) + "\n").encode())


def spin(seconds):
    """Uses this much CPU time, and gives how much it really was."""
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        for _ in range(10_000):
            pass
    return time.thread_time() - start
