"""Parks a thread under all kinds of frames, and prints what the interpreter says they are."""

import asyncio
import json
import sys
import threading
import time

lock = threading.Lock()


class Reader:
    def __init__(self, park):
        if park:
            lock.acquire()


def générateur():
    # Often enough for the call of the class to be specialized.
    for count in range(200):
        yield Reader(count == 199)


async def 協程():
    return sorted([0], key=lambda _: list(générateur()))


def frames(frame):
    while frame:
        code = frame.f_code
        yield [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]
        frame = frame.f_back


def is_parked(thread):
    frame = sys._current_frames()[thread.ident]
    if frame.f_code.co_name != "__init__" or not frame.f_locals.get("park"):
        return False
    with open(f"/proc/self/task/{thread.native_id}/stat") as stat:
        is_asleep = stat.read().rpartition(")")[2].split()[0] == "S"
    return is_asleep and frame.f_lineno == frame.f_code.co_firstlineno + 2


lock.acquire()
parked = threading.Thread(target=lambda: asyncio.run(協程()), daemon=True)
parked.start()
while not is_parked(parked):
    time.sleep(0.01)
print("parked", json.dumps([parked.ident, list(frames(sys._current_frames()[parked.ident]))]))
sys.stdout.flush()
sys.stdin.read()
