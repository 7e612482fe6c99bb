# /// script
# requires-python = "==3.12.1"
# dependencies = ["tpu-info==0.5.1", "libtpu==0.0.17"]
# ///
"""Segfaults inside a nested import. Run it with no network."""

from tpu_info import cli
