# /// script
# requires-python = "==3.12.1"
# dependencies = []
# ///
"""A logger keeps an XML parser alive until the interpreter ends. `control`: release it first."""

import sys
import xml.etree.ElementTree as ET
import logging


class Feed:
    def __init__(self):
        self.parser = ET.XMLPullParser(["end"])
        self.owner = self


feed = Feed()
logging.getLogger("feeds").current = feed
if "control" in sys.argv:
    del feed.parser
