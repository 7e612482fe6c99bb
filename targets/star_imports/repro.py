"""Correct, but each star import overrides names from the one before."""

from cmath import *
from math import *

assert isinstance(sqrt(4), float)
assert phase(1) == 0

from operator import *

assert isinstance(pow(2, 3), int)
