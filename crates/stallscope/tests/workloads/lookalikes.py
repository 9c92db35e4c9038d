"""Code that could be taken for other code: a wrapper that two classes share, and a rule that is remade on another line."""

# It needs code objects that are made as it runs.
# ruff: noqa: S102

import functools
import time


def validated(cls):
    @functools.wraps(cls.__init__)
    def __init__(self):
        for _ in range(100000):
            pass

    cls.__init__ = __init__
    return cls


@validated
class Invoice:
    def __init__(self):
        pass


@validated
class Order:
    def __init__(self):
        pass


def apply_rule(padding):
    names = {}
    exec(compile("def rule():\n" + "\n" * padding + "    for i in range(300000): pass", "rules.py", "exec"), names)
    names.pop("rule")()


for work in (Order, functools.partial(apply_rule, 0), functools.partial(apply_rule, 50)):
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        work()
