"""Works, then sleeps, below DEPTH frames of one function: deep.py DEPTH."""

import sys
import time

import job


def descend(depth):
    if depth > 1:
        descend(depth - 1)
    else:
        bottom()


def bottom():
    job.result(cpu={"spin": job.spin(0.6)})
    rest()


def rest():
    time.sleep(0.4)


sys.setrecursionlimit(int(sys.argv[1]) + 100)
descend(int(sys.argv[1]))
