"""The review page, operated by keyboard in a real browser."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import roadscope
from roadscope.reviewing.server import serve_review
from roadscope.surveying.storage.store import read_survey_file

from helpers.simulated_surveys import LENS_PRIORS, GroundTruthModel, read_csv

pytestmark = pytest.mark.slow


@contextmanager
def open_review_page(browser, survey_directory):
    with serve_review(survey_directory) as server_url:
        page, errors, requests = browser.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(server_url)
        expect(page.locator("#title")).to_contain_text("undecided")
        yield page
        expect(page.locator("#saved")).not_to_have_text("Saving…")
        page.close()
    assert not errors
    assert all(server_url in url for url in requests)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_keyboard_accepts_rejects_undoes_relabels_edits_and_adds(browser, survey_directory):
    defects = read_survey_file(survey_directory).survey.defects
    with open_review_page(browser, survey_directory) as page:
        press_keys(page, "a", "r", "r", "u")
        expect(page.locator("#facts")).to_contain_text(defects[2].id)
        expect(page.locator("#count")).to_have_text(f"2 of {len(defects)} decided")
        new_label = "pothole" if defects[2].label != "pothole" else "alligator_crack"
        press_keys(page, "4" if new_label == "pothole" else "3")
        press_keys(page, "e", "ArrowRight", "Shift+ArrowDown", "Enter")
        expect(page.locator("#title")).to_contain_text("corrected")
        previous_caption = page.inner_text("#where")
        press_keys(page, "ArrowLeft")
        expect(page.locator("#where")).not_to_have_text(previous_caption)
        press_keys(page, "n", "4", "Enter")
        expect(page.locator("#title")).to_contain_text("added")
    rows = {row["id"]: row for row in read_csv(survey_directory / "defects.csv")}
    assert rows[defects[0].id]["review"] == "accepted"
    assert defects[1].id not in rows
    assert rows[defects[2].id]["label"] == new_label
    assert rows[defects[2].id]["review"] == "corrected"
    assert float(rows[defects[3].id]["box_x1"]) == pytest.approx(defects[3].box_x1 + 6.4, abs=0.2)
    assert [row["label"] for row in rows.values() if row["review"] == "added"] == ["pothole"]


def test_assets_have_separate_queue_and_progress(browser, asset_survey_directory):
    survey = read_survey_file(asset_survey_directory).survey
    defect_count = len(survey.defects)
    with open_review_page(browser, asset_survey_directory) as page:
        expect(page.locator("#count")).to_have_text(f"0 of {defect_count} decided")
        press_keys(page, "5")  # the first defect is a manhole
        expect(page.locator("#count")).to_have_text(f"1 of {defect_count} decided")
        press_keys(page, "s")
        expect(page.locator("#count")).to_have_text("0 of 3 assets decided")
        press_keys(
            page, "4", "r"
        )  # the first asset is a pothole, and the second is a false positive
        expect(page.locator("#count")).to_have_text("2 of 3 assets decided")
        press_keys(page, "s")
        expect(page.locator("#count")).to_have_text(f"1 of {defect_count} decided")
        expect(page.locator("#saved")).to_have_text("Saved")
        page.reload()
        expect(page.locator("#count")).to_have_text(f"1 of {defect_count} decided")
    asset_ids = {row["id"] for row in read_csv(asset_survey_directory / "assets.csv")}
    assert asset_ids == {survey.defects[0].id, survey.assets[2].id}
    assert survey.assets[0].id in {
        row["id"] for row in read_csv(asset_survey_directory / "defects.csv")
    }


def test_lowest_score_is_shown_first_and_names_are_escaped(browser, simulated_drive, tmp_path):
    name = "<img src=x onerror=alert(1)>"

    class LowScoreModel(GroundTruthModel):
        def get_detections(self, time_s):
            detections = super().get_detections(time_s)
            return [replace(d, score=0.4 if d.label == "pothole" else 0.9) for d in detections]

    video_path = shutil.copy(simulated_drive.video, tmp_path / f"{name}.mp4")
    survey_directory = tmp_path / name
    roadscope.survey(
        video_path,
        survey_directory,
        gps=simulated_drive.gpx,
        camera=LENS_PRIORS,
        model=LowScoreModel(simulated_drive.drive),
    )
    with open_review_page(browser, survey_directory) as page:
        expect(page.locator("#title")).to_contain_text("Pothole")
        assert name in page.inner_text("#where")
        assert name in page.inner_text("h1")
        assert page.locator("img[src=x]").count() == 0
