"""Correct, but the last import aborts if it moves above the change to os.environ."""

import os

os.environ["RENDERER_BACKEND"] = "offscreen"

import renderer

assert renderer.BACKEND == "offscreen"
