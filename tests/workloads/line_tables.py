"""Prints line tables of real code, with the line that the interpreter gives each instruction."""

import argparse
import asyncio.base_events
import dis
import json
import sys


def all_code(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from all_code(constant)


def lines(code):
    if hasattr(code, "co_lines"):
        ranges = list(code.co_lines())
    else:
        starts = list(dis.findlinestarts(code))
        ends = [start for start, _ in starts[1:]] + [len(code.co_code)]
        ranges = [(start, end, line) for (start, line), end in zip(starts, ends)]
    return [(at, line) for start, end, line in ranges if line for at in range(start, end, 2)]


# Steps too long for one entry: in lines, forwards and back, and in bytecode.
sources = ["def f(x):\n for i in x:" + "\n" * 5000 + "  x = " + "+".join(["x"] * 300)]
for module in (argparse, asyncio.base_events):
    with open(module.__file__, encoding="utf-8") as file:
        sources.append(file.read())
for source in sources:
    for code in all_code(compile(source, "source", "exec")):
        table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
        print(json.dumps([code.co_firstlineno, list(table), lines(code)]))
