"""Writing the files that are derived from a stored survey: the tables and the HTML report."""

from collections.abc import Sequence
from pathlib import Path

from roadscope.labels import is_asset
from roadscope.surveying.reports.html_report import write_html_report
from roadscope.surveying.reports.tables import write_tables
from roadscope.surveying.schema.versions import FIRST_VERSION_WITH_ASSETS
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.store import SurveyFile
from roadscope.surveying.structures.decisions import Decision, Verdict
from roadscope.utils.files import check_no_overwrite


def write_reports(survey_directory: Path, survey_file: SurveyFile) -> None:
    """Write the tables and `report.html` of `survey_file` into `survey_directory`."""
    survey, metadata = survey_file.survey, survey_file.metadata
    write_tables(survey_directory, survey, metadata.formats)
    rejected_count = _count_rejected_defects(survey_file.review.decisions)
    report_path = SurveyPaths(survey_directory).report
    write_html_report(report_path, survey, metadata.model_sha256, rejected_count)


def check_report_conflicts(
    survey_directory: Path, formats: Sequence[str], previous: SurveyFile | None
) -> None:
    """Raise if the reports in `formats` would replace a file that `previous` did not write.

    `previous` is the survey already in `survey_directory`, or None if there is none.
    """
    paths, previous_names = SurveyPaths(survey_directory), []
    if previous:
        has_assets = previous.format_version >= FIRST_VERSION_WITH_ASSETS
        previous_names = _list_report_names(paths, previous.metadata.formats, has_assets)
        formats = [*formats, *previous.metadata.formats]
    new_names = [name for name in _list_report_names(paths, formats) if name not in previous_names]
    check_no_overwrite(survey_directory, new_names)


def _list_report_names(
    paths: SurveyPaths, formats: Sequence[str], has_assets: bool = True
) -> list[str]:
    layers = ["defects", "segments", *(["assets"] if has_assets else [])]
    table_paths = (
        paths.get_table_path(layer, table_format)
        for layer in layers
        for table_format in ("csv", *formats)
    )
    return [path.name for path in dict.fromkeys([paths.report, *table_paths])]


def _count_rejected_defects(decisions: Sequence[Decision]) -> int:
    """Count the defects whose last decision is a rejection. Assets are not counted."""
    last_decisions = {decision.defect_id: decision for decision in decisions}
    return sum(
        decision.verdict == Verdict.REJECTED and not is_asset(decision.label or "")
        for decision in last_decisions.values()
    )
