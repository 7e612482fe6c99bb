"""Registers the codec "legacy" on import."""

from __future__ import annotations

import codecs


def search(name: str) -> codecs.CodecInfo | None:
    return codecs.lookup("latin-1") if name == "legacy" else None


codecs.register(search)
