# /// script
# requires-python = "==3.12.1"
# dependencies = ["polars==1.27.1"]
# ///
"""Dies of SIGILL on a CPU without AVX."""

import polars

print(polars.DataFrame({"n": [1, 2, 3]}).sum())
