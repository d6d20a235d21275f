"""The inputs, settings and model that produced a survey."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class SurveySettings:
    """The options of the run that wrote a survey. Paths and times are stored as strings."""

    gps: str | None = None
    roads: str | None = None
    road_id: str | None = None
    roads_crs: str | None = None
    utc_offset: float | None = None
    clock_marks: str | None = None
    video_start: str | None = None
    time_lapse: float | None = None
    camera: dict[str, float] = field(default_factory=dict)  # only the user-supplied parameters
    thresholds: dict[str, float] = field(default_factory=dict)  # minimum score by model class
    engine: str = ""

    @property
    def model_classes(self) -> list[str]:
        return list(self.thresholds)


@dataclass(frozen=True, kw_only=True)
class SurveyMetadata:
    """The provenance of a survey, which a rerun, a review and fine-tuning read."""

    roadscope_version: str = ""
    model_sha256: str = ""
    model: str | None = None  # the name of a bundled model, or the path of another
    settings: SurveySettings = field(default_factory=SurveySettings)
    sources: dict[str, str] = field(default_factory=dict)  # source name by content hash
    source_root: str = "."  # the base of relative source names, from the survey directory
    formats: tuple[str, ...] = ()  # the table formats that are written in addition to CSV
    best_frames_only: bool = False  # the evidence was reconstructed from records of format 1

    @property
    def source_hashes(self) -> dict[str, str]:
        """The content hash of each source, by source name."""
        return {name: content_hash for content_hash, name in self.sources.items()}
