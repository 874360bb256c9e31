"""Switches between two call chains every few microseconds. Both pass through C."""

import time

import job


def a1():
    return a2(1, 2, 3)  # mark: a1


def a2(x, y, z):
    return max([x], key=a3)  # mark: a2


def a3(x):
    return x * x + x * 3


def b1():
    return sum(b2())  # mark: b1


def b2():
    yield b3()  # mark: b2


def b3():
    return b4(5)  # mark: b3


def b4(x):
    return x * x + x * 5


def main():
    switches = 0
    start = time.thread_time()
    while time.thread_time() - start < 3:
        for _ in range(1000):
            a1()  # mark: calls a1
            b1()  # mark: calls b1
        switches += 2000
    job.result(switches=switches, seconds=time.thread_time() - start)


main()
