"""Bug: importing engine is slow, and crashes one time in ten."""

import json

import engine

request = {"shard": engine.shard(), "rows": 3}
print(json.dumps(request))
