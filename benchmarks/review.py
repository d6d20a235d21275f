"""Latency of the review page in Chromium, for a survey of 20,000 defects."""

import argparse
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import roadscope
from roadscope.reviewing.server import serve_review
from roadscope.surveying.storage.store import read_survey_file, write_survey_file

from processes import WORK_DIRECTORY_HELP
from recordings import create_video

DEFECT_COUNT = 20_000
DECISION_COUNT = 25
# Only the first copies keep their boxes. Otherwise each frame would have thousands of boxes.
VISIBLE_COPY_COUNT = 3
# Measures the time from a key press to the first paint after the image's caption has changed.
LATENCY_OBSERVER_SCRIPT = """() => {
  window.latenciesMs = [];
  const caption = document.getElementById("facts");
  let keyTimeMs = null, previousText = caption.textContent;
  addEventListener("keydown", (event) => (keyTimeMs = event.timeStamp), true);
  new MutationObserver(() => {
    if (caption.textContent === previousText || !keyTimeMs) return;
    const startMs = keyTimeMs;
    [keyTimeMs, previousText] = [null, caption.textContent];
    requestAnimationFrame(() => setTimeout(() => latenciesMs.push(performance.now() - startMs)));
  }).observe(caption, { childList: true });
}"""


def create_large_survey(work_directory: Path, defect_count: int) -> Path:
    """Survey 65 s of 1080p video, and copy its defects eastward until there are `defect_count`."""
    survey_directory, rng = work_directory / f"review-{defect_count}", np.random.default_rng(0)
    shutil.rmtree(survey_directory, ignore_errors=True)
    roadscope.survey(create_video(work_directory, 65), survey_directory)
    survey_file = read_survey_file(survey_directory)
    originals, copies = survey_file.review.evidence.tracked_defects, []
    for index in range(defect_count):
        copy_index, original = index // len(originals), originals[index % len(originals)]
        score, passes = round(rng.random(), 3), original.passes
        if copy_index < VISIBLE_COPY_COUNT:
            score /= 10
        else:
            score = 0.1 + 0.9 * score
            passes = [replace(passes[0], observations=[], along=None)]
        lon = (original.defect.lon or 0) + copy_index * 1e-3
        defect = replace(original.defect, id=f"D-{index:08x}", lon=lon, score=score)
        copies.append(replace(original, defect=defect, passes=passes))
    evidence = replace(survey_file.review.evidence, tracked_defects=copies)
    survey = replace(survey_file.survey, defects=[tracked.defect for tracked in copies])
    review = replace(survey_file.review, evidence=evidence)
    write_survey_file(survey_directory, replace(survey_file, survey=survey, review=review))
    return survey_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, help=WORK_DIRECTORY_HELP)
    survey_directory = create_large_survey(parser.parse_args().work_directory, DEFECT_COUNT)
    start_time_s = time.perf_counter()
    with serve_review(survey_directory) as url, sync_playwright() as playwright:
        print(f"The server starts in {time.perf_counter() - start_time_s:.1f} s")
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, start_time_s = browser.new_page(), time.perf_counter()
        page.goto(url)
        page.wait_for_selector("#title .verdict")
        print(f"The page shows its first defect in {time.perf_counter() - start_time_s:.1f} s")
        page.evaluate(LATENCY_OBSERVER_SCRIPT)
        for index in range(DECISION_COUNT):
            page.wait_for_timeout(1000)
            page.keyboard.press("r" if index % 2 else "a")  # reject or accept
        page.wait_for_timeout(1000)
        latencies_ms = page.evaluate("latenciesMs")
        browser.close()
    print(
        f"{len(latencies_ms)} decisions at one per second: "
        f"median {np.median(latencies_ms):.0f} ms, maximum {max(latencies_ms):.0f} ms"
    )


if __name__ == "__main__":
    main()
