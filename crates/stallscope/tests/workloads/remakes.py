"""Makes a function, runs it for a moment and frees it, over and over. The number of each says which `via` calls it."""

# It needs code objects that are made as it runs.
# ruff: noqa: S102

import sys
import time

WAYS = 7
exec("".join(f"def via{way}(function): return function()\n" for way in range(WAYS)))

number, end = 10000, time.thread_time() + float(sys.argv[1])
while time.thread_time() < end:
    number += 1
    names = {}
    source = f"def made{number}():\n    for i in range(8000): pass\n    return {number}"
    exec(compile(source, f"<file{number}>", "exec"), names)
    assert globals()[f"via{number % WAYS}"](names.popitem()[1]) == number
print("ok")
