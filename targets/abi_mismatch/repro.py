"""Bug: importing tracer crashes on any CPython but 3.10."""

import json

import tracer

print(json.dumps({"traced": tracer.was_traced()}))
