"""Bug: slots.take reads the packet after dropping the last reference to it."""

import json

import slots

packets = [bytes(range(100)), bytes(range(10))]
print(json.dumps({"queued": len(packets)}))
assert slots.take(packets) == 4950
