"""Bug: whichever extension comes second finds no room for its thread-local storage."""

import json

import profiler
import runtime

print(json.dumps([profiler.tick(), runtime.tick()]))
