"""Bug: routing cannot be imported after planner, whose libsolver.so.1 is older."""

import json  # noqa: I001
import routing
import planner

print(json.dumps({"route": routing.solve(), "plan": planner.solve()}))
