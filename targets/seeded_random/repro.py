"""Correct, but os.fork reseeds the random module in the child."""

import random

reference = random.Random(7)
random.seed(7)
assert random.random() == reference.random()
assert random.random() == reference.random()
assert random.getrandbits(64) == reference.getrandbits(64)
