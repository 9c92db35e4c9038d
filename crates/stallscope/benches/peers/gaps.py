"""As `workload gaps SECONDS`, under 30 frames. With `work`, it parses and prints a module of the standard library."""

# It needs code objects that are made as it runs.
# ruff: noqa: S102

import argparse
import ast
import inspect
import sys
import time


def watch_clock(seconds):
    clock, taken = time.perf_counter, 0.0
    last = clock()
    end = last + seconds
    while last < end:
        now = clock()
        if now - last > 1e-6:
            taken += now - last
        last = now
    return taken


def work():
    source = inspect.getsource(argparse)
    while True:
        ast.unparse(ast.parse(source))


if sys.argv[1] == "work":
    work()
# Each frame has code of its own, as in a real program.
names = {"step0": watch_clock}
for depth in range(1, 30):
    exec(f"def step{depth}(seconds): return step{depth - 1}(seconds)", names)
while sys.stdin.buffer.read1(1):
    print(f"{names['step29'](float(sys.argv[2])):.6f}", flush=True)
