"""Spends known shares of its CPU time under each kind of call. A comment marks each line that a test looks for.

Usage: [UNIT=SECONDS] shares.py [DEPTH [SECONDS]]
"""

import ctypes
import os
import sys
import time

UNIT = float(os.environ.get("UNIT", "0.004"))


def spin(units):
    end = time.thread_time() + units * UNIT
    while time.thread_time() < end:
        for _ in range(3000):  # spin
            pass


class Cart:
    @property
    def total(self):
        spin(4)  # method


def größe(_a, _b):
    spin(2)  # callback
    return 0


def sort(qsort, callback):
    qsort((ctypes.c_int * 2)(), 2, 4, callback)  # native


def descend(depth):
    if depth > 1:
        descend(depth - 1)  # recursion
    else:
        spin(2)


def items():
    spin(1)  # generator
    yield


async def task():
    async def step():
        spin(1)  # coroutine

    await step()


def main(depth=500, seconds=120):
    sys.setrecursionlimit(int(depth) + 100)
    qsort = ctypes.CDLL(None).qsort
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(größe)
    print("ready", flush=True)
    while time.thread_time() < float(seconds):
        assert Cart().total is None
        sort(qsort, callback)
        descend(int(depth))
        list(items())
        list(task().__await__())


main(*sys.argv[1:])
