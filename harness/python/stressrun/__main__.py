"""`python -m stressrun`: the program, for an environment whose scripts are not on PATH."""

import os
import sys

from stressrun import find_binary

if __name__ == "__main__":
    try:
        binary = find_binary()
    except FileNotFoundError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    # As if this environment were active, so that scripts run in it by default.
    if sys.prefix != sys.base_prefix:
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    os.execv(binary, [binary, *sys.argv[1:]])
