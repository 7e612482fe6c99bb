# /// script
# requires-python = "==3.12.1"
# dependencies = ["highspy==1.15.1", "ortools==9.14.6206"]
# ///
"""Each package works alone. Together they fail in either order."""

import json
import highspy
import ortools.linear_solver.pywraplp as lp

print(json.dumps(lp.Solver.CreateSolver("GLOP").NumVariables()))
