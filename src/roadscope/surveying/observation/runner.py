"""Running the model on all inputs of a survey."""

from roadscope.calibration.priors import CameraPriors
from roadscope.errors import SkippedInput
from roadscope.inference.ray_cluster import Cluster
from roadscope.media.discovery import build_no_input_error
from roadscope.surveying.ingest.inputs import SurveyInputs
from roadscope.surveying.observation.cache import InferenceCache
from roadscope.surveying.observation.frame_detector import FrameDetector
from roadscope.surveying.observation.photos import detect_in_photos
from roadscope.surveying.observation.videos import detect_in_videos
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.observations import Recording
from roadscope.utils.progress import Reporter

_PHOTO_PROGRESS_S = 0.15  # the progress bar counts a photo as this much video


def detect_in_inputs(
    inputs: SurveyInputs,
    camera_priors: CameraPriors,
    detector: FrameDetector,
    cache: InferenceCache,
    cluster: Cluster | None,
    diagnostics: Diagnostics,
    reporter: Reporter,
) -> list[Recording]:
    """Return the recordings of the clips and then of the photos.

    Unreadable inputs are added to `diagnostics`. Raises `RoadscopeError` if no frame is readable.
    """
    video_duration_s = sum(clip.video.duration_s for clip in inputs.clips)
    total_s = video_duration_s + _PHOTO_PROGRESS_S * len(inputs.photos)
    content_hashes = {source: content_hash for content_hash, source in inputs.sources.items()}
    reporter.log_message(f"Running the model on {detector.model.engine.name}.")
    recordings: list[Recording] = []
    cached_count, completed_s = 0, 0.0
    with reporter.track_progress("Surveying", total_s) as progress_bar:

        def report_progress(elapsed_s: float) -> None:
            progress_bar.update_progress(completed_s + elapsed_s)

        results = detect_in_videos(
            inputs.clips, content_hashes, camera_priors, detector, cache, cluster, report_progress
        )
        for clip, (result, is_cached) in zip(inputs.clips, results, strict=True):
            if isinstance(result, SkippedInput):
                diagnostics.skipped.append(result)
            else:
                recordings.append(result)
                if result.error_message:  # the frames before the error are used
                    source = clip.video.path.as_posix()
                    diagnostics.skipped.append(SkippedInput(source, result.error_message))
            cached_count += is_cached
            completed_s += clip.video.duration_s
            report_progress(0)
        recordings += detect_in_photos(
            inputs.photos,
            camera_priors,
            detector,
            cache,
            diagnostics,
            lambda photo_count: report_progress(photo_count * _PHOTO_PROGRESS_S),
        )
    if cached_count:
        reporter.log_message(
            f"{cached_count} of {len(inputs.clips)} clips were loaded from the cache."
        )
    if not any(recording.frames for recording in recordings):
        raise build_no_input_error(diagnostics.skipped)
    return recordings
