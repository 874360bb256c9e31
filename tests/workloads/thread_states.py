"""Threads that spend their time in different ways, and time themselves: thread_states.py SCENE."""

import sys
import threading
import time

import job

SECONDS = 2.0
lock = threading.Lock()
wall, cpu = {}, {}


def sleeper():
    time.sleep(SECONDS)


def waiter():
    lock.acquire()


def spinner():
    job.spin(SECONDS)
    lock.release()


def first_rival():
    job.spin(SECONDS)


def second_rival():
    job.spin(SECONDS)


def sleeper_with_gil():
    bridge.sleep_with_gil(SECONDS)


def worker_without_gil():
    bridge.compute_without_gil(SECONDS)


def timed(function):
    wall_before, cpu_before = time.monotonic(), time.thread_time()
    function()
    wall[function.__name__] = time.monotonic() - wall_before
    cpu[function.__name__] = time.thread_time() - cpu_before


def together(*functions):
    threads = [threading.Thread(target=timed, args=[function]) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if sys.argv[1] == "three":
    lock.acquire()
    together(sleeper, waiter, spinner)
elif sys.argv[1] == "rivals":
    together(first_rival, second_rival)
else:
    import bridge

    together(sleeper_with_gil)
    together(worker_without_gil)
job.result(wall=wall, cpu=cpu)
