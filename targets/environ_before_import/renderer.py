"""Aborts without a usable backend, as GUI toolkits do."""

import os
import sys

BACKEND = os.environ.get("RENDERER_BACKEND", "display")
if BACKEND != "offscreen":
    print("renderer: could not connect to a display", file=sys.stderr, flush=True)
    os.abort()
