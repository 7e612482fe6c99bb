# /// script
# requires-python = "==3.11.7"
# dependencies = ["numpy", "pandas", "scipy"]
# ///
"""A correct script with heavy imports: the throughput benchmark."""

import numpy
import pandas
import scipy.linalg

scipy.linalg.norm(numpy.ones(9))
