"""A fixed amount of pure Python, some 25 frames deep: pure_python.py ROUNDS."""

import sys
import time

import job


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def count_words(text):
    counts = {}
    for word in text.split():
        counts[word] = counts.get(word, 0) + 1
    return sorted(counts, key=counts.get)


def main(rounds):
    text = " ".join(str(i * i % 1009) for i in range(200_000))
    start = time.monotonic()
    for _ in range(rounds):
        fibonacci(28)
        count_words(text)
    job.result(seconds=time.monotonic() - start)


main(int(sys.argv[1]))
