"""What a release stored, which every later one must open. Never change these files.

`python -m tests.formats FOLDER` makes a set for a new version of a format.
"""

from pathlib import Path

EXPORT = Path(__file__).parent / "1" / "export.zip"
DATA = Path(__file__).parent / "1" / "data.tar.xz"
