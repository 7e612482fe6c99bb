"""Bug: vocab.load crashes if accel was imported before vocab."""

import json  # noqa: I001
import math
import vocab
import accel
import textwrap

settings = json.loads('{"bytes": 10000, "width": 40}')
blocks = accel.blocks(settings["bytes"])
bits = math.ceil(math.log2(blocks + 1))
words = vocab.load("red green blue")
summary = f"{words} words in {blocks} blocks, indexed by {bits} bits"
print(textwrap.fill(summary, settings["width"]))
