"""The directories of the repository that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "released"
