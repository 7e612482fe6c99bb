"""Blocks in two threads, after printing the stacks that Python itself sees.

Each thread takes its stack and blocks on one line, so it does not matter when it is inspected.
"""

import json
import os
import sys
import threading

stacks = {}
ready, never = threading.Lock(), threading.Lock()
ready.acquire()
never.acquire()


def record():
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        frames.append({"file": code.co_filename, "line": frame.f_lineno, "function": code.co_name})
        frame = frame.f_back
    stacks[threading.get_ident()] = frames


def café():
    record(), ready.release(), never.acquire()


def 生成():
    yield 1
    record(), os.write(1, json.dumps(stacks).encode() + b"\n"), os.read(0, 1)


class Model:
    def __init__(self, last):
        if last:
            sorted(
                [1],
                key=lambda _: list(生成()),
            )


def build():
    # Enough calls for the interpreter to specialize this one.
    for count in range(100):
        Model(count == 99)


threading.Thread(target=café, daemon=True).start()
ready.acquire()
exec(compile("x = 1\n" * 300 + "\n" * 500 + "build()", "far🐍.py", "exec"))
