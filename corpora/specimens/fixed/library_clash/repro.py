"""Bug: routing cannot be imported after planner, whose libsolver.so.1 is older."""

import planner
import json
import routing

print(json.dumps({"route": routing.solve(), "plan": planner.solve()}))
