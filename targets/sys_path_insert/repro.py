"""Correct, but the last import cannot move above the change to sys.path."""

import os
import sys

vendor = os.path.join(os.path.dirname(os.path.abspath(__file__)), "vendor")
sys.path.insert(0, vendor)

import units

assert units.INCH == 25.4
