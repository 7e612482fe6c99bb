# /// script
# requires-python = "==3.12.1"
# dependencies = ["hext==1.0.11", "numpy==2.1.2", "scipy==1.14.1"]
# ///
"""Passes as written. Aborts once scipy.spatial is imported before hext."""

import json
import hext
import csv
import numpy as np
import scipy.spatial
from collections import Counter

points = np.array([[0.0, 0.0], [1.0, 1.0]])
tree = scipy.spatial.KDTree(points)
rule = hext.Rule("<span class=~/price[0-9]+/ @text:amount />")
found = rule.extract(hext.Html('<span class="price1">7</span>'))
print(json.dumps(found), Counter("aab"), csv.QUOTE_ALL)
