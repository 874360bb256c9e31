"""A small job to profile: it learns to tell two noisy signals apart, with no packages.

A forked worker makes the samples, the main thread trains on them, and a second thread waits to
print the progress.
"""

from __future__ import annotations

import math
import multiprocessing
import queue
import random
import threading
import zlib
from multiprocessing.connection import Connection

INPUTS, HIDDEN, SAMPLES, RATE = 128, 48, 4000, 0.01


def make_sample(label: int) -> list[float]:
    signal = [math.sin(step * (0.2 + 0.02 * label)) for step in range(INPUTS)]
    return [value + random.gauss(0, 1) for value in signal]


def load(batches: Connection) -> None:
    for number in range(SAMPLES):
        batches.send((make_sample(number % 2), number % 2))


def dot(left: list[float], right: list[float]) -> float:
    total = 0.0
    for a, b in zip(left, right):
        total += a * b
    return total


class Model:
    def __init__(self) -> None:
        self.first = [[random.gauss(0, 0.1) for _ in range(INPUTS)] for _ in range(HIDDEN)]
        self.second = [random.gauss(0, 0.1) for _ in range(HIDDEN)]

    def forward(self, inputs: list[float]) -> tuple[list[float], float]:
        hidden = [math.tanh(dot(weights, inputs)) for weights in self.first]
        return hidden, 1 / (1 + math.exp(-dot(self.second, hidden)))

    def backward(self, inputs: list[float], hidden: list[float], error: float) -> None:
        for unit, weights in enumerate(self.first):
            step = RATE * error * self.second[unit] * (1 - hidden[unit] ** 2)
            for index, value in enumerate(inputs):
                weights[index] -= step * value
            self.second[unit] -= RATE * error * hidden[unit]

    def checkpoint(self) -> bytes:
        return zlib.compress(repr((self.first, self.second)).encode())


def print_progress(messages: queue.Queue[str]) -> None:
    for message in iter(messages.get, ""):
        print(message, flush=True)


def train(batches: Connection, messages: queue.Queue[str]) -> None:
    model = Model()
    errors = 0.0
    for step in range(1, SAMPLES + 1):
        inputs, label = batches.recv()
        hidden, guess = model.forward(inputs)
        model.backward(inputs, hidden, guess - label)
        errors += abs(guess - label)
        if step % 500 == 0:
            size = len(model.checkpoint())
            messages.put(f"step {step}: error {errors / 500:.3f}, checkpoint of {size} bytes")
            errors = 0.0


def main() -> None:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=load, args=[sender], daemon=True)
    worker.start()
    messages: queue.Queue[str] = queue.Queue()
    printer = threading.Thread(target=print_progress, args=[messages], daemon=True)
    printer.start()
    train(receiver, messages)
    messages.put("")
    printer.join()
    worker.join()


if __name__ == "__main__":
    main()
