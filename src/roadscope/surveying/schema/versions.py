"""The versions of the stored formats. Any change to a stored key needs a new version."""

FORMAT_VERSION = 3  # of `survey.gpkg`
FIRST_VERSION_WITH_REVIEW = 2
FIRST_VERSION_WITH_ASSETS = 3
CACHE_VERSION = 2  # part of every cache key, so entries of another version are never read
