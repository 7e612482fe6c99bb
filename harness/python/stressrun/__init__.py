"""Finds, measures and shrinks crashes that come and go.

The work is done by the `stressrun` program, which this package installs and locates.
"""

from __future__ import annotations

import os
import shutil
import sysconfig
from pathlib import Path

__all__ = ["find_binary"]

_NAME = "stressrun"


def find_binary() -> str:
    """Returns the absolute path of the `stressrun` program.

    That is the one that the STRESSRUN variable names, else the one that was installed with this
    package, else the one on PATH. Raises FileNotFoundError if there is none.
    """
    named = os.environ.get("STRESSRUN")
    if named:
        found = shutil.which(named)
        if found is None:
            raise FileNotFoundError(f"STRESSRUN is {named!r}, which is not an executable file")
    else:
        found = shutil.which(_NAME, path=os.pathsep.join(_script_folders())) or shutil.which(_NAME)
        if found is None:
            raise FileNotFoundError(
                "cannot find the stressrun program; install it with `pip install stressrun`, "
                "or name it in the STRESSRUN variable"
            )
    return os.path.abspath(found)


def _script_folders() -> list[str]:
    """Where an installer may have put the program, the nearest to this package first."""
    site = Path(__file__).absolute().parent.parent
    folders = []
    if site.name in ("site-packages", "dist-packages") and len(site.parents) > 2:
        # PREFIX/lib/python3.N/site-packages, for a venv, --user and --prefix alike.
        folders.append(str(site.parents[2] / "bin"))
    # The first is for `pip install --target`.
    return [*folders, str(site / "bin"), sysconfig.get_path("scripts")]
