"""Needs the codec "legacy" on import."""

GREETING = b"ol\xe1".decode("legacy")
