"""Where the course's chapters/ and kernels/ are."""

import os
from pathlib import Path

from warplens.errors import MachineError

COURSE = Path(__file__).resolve().parent / "course"
RECORDINGS_VARIABLE = "WARPLENS_RECORDINGS"


def folder() -> Path:
    """The folder that holds chapters/ and kernels/: in the installed package, or the checkout."""
    packaged = COURSE / "material"
    return packaged if packaged.is_dir() else COURSE.parents[2]


def own_recordings() -> Path:
    """The folder of an instructor's recordings and profiles, which need not exist."""
    named = os.environ.get(RECORDINGS_VARIABLE)
    if named and not Path(named).is_dir():
        raise MachineError(f"{RECORDINGS_VARIABLE} is {named}, which is no folder.")
    return Path(named) if named else Path.cwd() / "recorded"


def profile_folder() -> Path:
    """The same, but from the top of a course it is the folder beside the chapters."""
    if Path("chapters").is_dir() and not os.environ.get(RECORDINGS_VARIABLE):
        return Path("chapters/recorded")
    return own_recordings()
