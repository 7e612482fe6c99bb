"""Correct, but no name shows that both later steps need the first import."""

import legacy_codec  # noqa: F401
import messages

assert messages.GREETING.encode("legacy") == b"ol\xe1"
