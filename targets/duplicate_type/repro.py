"""Bug: whichever extension comes second registers the type Point again."""

import json

import geometry
import plotting

print(json.dumps([geometry.origin(), plotting.origin()]))
