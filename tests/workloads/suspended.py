"""Works in generators, coroutines and threads, which take turns."""

import asyncio
import threading

import job

TURNS, TURN = 4, 0.1
cpu = dict.fromkeys(["producer", "left_leaf", "right_leaf", "streamer", "in_thread"], 0.0)


def producer():
    for _ in range(TURNS):
        cpu["producer"] += job.spin(TURN)  # mark: producer
        yield


def delegate():
    yield from producer()  # mark: delegate


def consumer():
    for _ in delegate():  # mark: consumer
        pass


async def left_leaf():
    for _ in range(TURNS):
        cpu["left_leaf"] += job.spin(TURN)
        await asyncio.sleep(0)


async def right_leaf():
    async for _ in streamer():
        cpu["right_leaf"] += job.spin(TURN)


async def streamer():
    for _ in range(TURNS):
        cpu["streamer"] += job.spin(TURN)
        await asyncio.sleep(0)
        yield


async def left():
    await left_leaf()  # mark: left


async def right():
    await right_leaf()


async def both():
    await asyncio.gather(left(), right())


class Worker:
    def in_thread(self):
        cpu["in_thread"] += job.spin(TURNS * TURN)


consumer()
asyncio.run(both())
thread = threading.Thread(target=lambda: Worker().in_thread())
thread.start()
thread.join()
job.result(cpu=cpu)
