"""The names of the files and directories in a survey directory."""

from dataclasses import dataclass
from pathlib import Path

_CROPS_DIRECTORY_NAME = "photos"
_TUNED_MODEL_NAME = "model.onnx"
_CROP_ID_PATTERN = f"D-{'[0-9a-f]' * 8}"


@dataclass(frozen=True)
class SurveyPaths:
    """The path of each file that roadscope writes into the survey directory `directory`."""

    directory: Path

    @property
    def geopackage(self) -> Path:
        return self.directory / "survey.gpkg"

    @property
    def report(self) -> Path:
        return self.directory / "report.html"

    @property
    def workbook(self) -> Path:
        return self.directory / "survey.xlsx"

    @property
    def cache(self) -> Path:
        return self.directory / ".survey-cache.sqlite"

    @property
    def crops_directory(self) -> Path:
        return self.directory / _CROPS_DIRECTORY_NAME

    @property
    def reviewed_frames_directory(self) -> Path:
        return self.directory / ".reviewed-frames"

    @property
    def reviewed_frames_lock(self) -> Path:
        return self.directory / ".reviewed-frames.lock"

    @property
    def runs_directory(self) -> Path:
        """The parent directory of the fine-tuning runs."""
        return self.directory / "models"

    def has_survey(self) -> bool:
        return self.geopackage.is_file()

    def get_table_path(self, layer: str, table_format: str) -> Path:
        """Return the file that holds `layer` in `table_format`. All layers share one workbook."""
        if table_format == "xlsx":
            return self.workbook
        extension = "shp.zip" if table_format == "shapefile" else table_format
        return self.directory / f"{layer}.{extension}"

    def get_backup_path(self, content_hash: str) -> Path:
        """Return the path for a copy of the GeoPackage whose hash is `content_hash`."""
        return self.directory / f"survey-before-{content_hash[:8]}.gpkg"

    def list_crops(self) -> list[Path]:
        """Return the files in `crops_directory` that are named by a defect id."""
        return list(self.crops_directory.glob(f"{_CROP_ID_PATTERN}.jpg"))

    def list_tuned_models(self) -> list[Path]:
        return sorted(self.runs_directory.glob(f"*/{_TUNED_MODEL_NAME}"))

    @staticmethod
    def get_tuned_model_path(run_directory: Path) -> Path:
        return run_directory / _TUNED_MODEL_NAME

    @staticmethod
    def get_crop_reference(crop_id: str) -> str:
        """Return the value of `Defect.photo`: the crop's path relative to the survey directory."""
        return f"{_CROPS_DIRECTORY_NAME}/{crop_id}.jpg"
