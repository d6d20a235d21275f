"""Checks and backups that keep a rerun from losing the data of the previous survey."""

from collections.abc import Collection

from roadscope.errors import RoadscopeError
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.store import SurveyFile, back_up_geopackage, has_gis_edits
from roadscope.surveying.structures.decisions import Decision, Review
from roadscope.surveying.structures.metadata import SurveyMetadata

# The settings that affect positions. Each is also a keyword of `survey`.
_POSITIONING_SETTINGS = ("gps", "roads", "camera", "time_lapse", "video_start")


def check_rerun_inputs(paths: SurveyPaths, previous: SurveyFile, metadata: SurveyMetadata) -> None:
    """Raise `RoadscopeError` if `metadata` lacks a source or positioning setting of `previous`."""
    # A file that was damaged has another content hash once it is repaired.
    repaired_sources = {skipped.source for skipped in previous.survey.remarks.skipped}
    repaired_sources &= set(metadata.sources.values())
    missing = [
        source
        for content_hash, source in previous.metadata.sources.items()
        if content_hash not in metadata.sources and source not in repaired_sources
    ]
    missing += [
        f"{name} (--{name.replace('_', '-')})"
        for name in _POSITIONING_SETTINGS
        if getattr(previous.metadata.settings, name) and not getattr(metadata.settings, name)
    ]
    if missing:
        remainder = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise RoadscopeError(
            f"The survey in {paths.directory} was made with {missing[0]}{remainder}, which this "
            "run lacks. Add what is missing, choose another output directory, or pass "
            "replace=True (--replace) to continue without it."
        )


def remap_review_sources(previous: SurveyFile, metadata: SurveyMetadata) -> Review:
    """Return the review of `previous` with the source names of `metadata`, matched by content."""
    # A missing source gets a suffix, because a different recording may now have its name.
    new_names = {
        old_name: metadata.sources.get(content_hash, f"{old_name} (replaced)")
        for content_hash, old_name in previous.metadata.sources.items()
    }
    return previous.review.rename_sources(new_names)


def back_up_user_changes(
    paths: SurveyPaths, orphaned_decisions: Collection[Decision], replace: bool
) -> list[str]:
    """Back up the GeoPackage if this run would drop review decisions or edits made in a GIS.

    Returns notes that name the backup. Raises `RoadscopeError` if there are `orphaned_decisions`
    and `replace` is false.
    """
    notes = []
    if orphaned_decisions:
        first_source = min(decision.source for decision in orphaned_decisions)
        summary = f"{len(orphaned_decisions):,} decisions on {first_source}"
        if not replace:
            raise RoadscopeError(
                f"The survey in {paths.directory} holds {summary}, but this run could use no frame "
                "of that input. Repair it, or pass replace=True (--replace) to drop the decisions."
            )
        backup_name = back_up_geopackage(paths.directory)
        notes.append(f"Dropped with their recording: {summary}. They are kept in {backup_name}.")
    if paths.has_survey() and has_gis_edits(paths.directory):
        notes.append(f"The edits from a GIS are kept in {back_up_geopackage(paths.directory)}.")
    return notes
