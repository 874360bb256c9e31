"""Three functions that split the CPU 60/30/10: split.py [SECONDS [ROUNDS]]."""

import random
import sys
from time import thread_time

import job


def sixty(seconds, total=0):
    start = thread_time()
    while thread_time() - start < seconds:
        for i in range(2000):
            total += i * i % 7 + i * i % 11  # mark: sixty
    return thread_time() - start


def thirty(seconds, total=0):
    start = thread_time()
    while thread_time() - start < seconds:
        for i in range(2000):
            total += i * i % 7 + i * i % 11  # mark: thirty
    return thread_time() - start


def ten(seconds, total=0):
    start = thread_time()
    while thread_time() - start < seconds:
        for i in range(2000):
            total += i * i % 7 + i * i % 11  # mark: ten
    return thread_time() - start


def main(seconds=1.6, rounds=2):
    cpu = {"sixty": 0.0, "thirty": 0.0, "ten": 0.0}
    # Rounds of unequal length cannot fall in step with the sampling.
    lengths = random.Random(1).choices(range(50, 150), k=int(rounds))
    for length in [seconds * length / sum(lengths) for length in lengths]:
        cpu["sixty"] += sixty(0.6 * length)  # mark: calls sixty
        cpu["thirty"] += thirty(0.3 * length)  # mark: calls thirty
        cpu["ten"] += ten(0.1 * length)  # mark: calls ten
    return cpu


if __name__ == "__main__":
    job.gate()
    job.result(cpu=main(*map(float, sys.argv[1:])))
