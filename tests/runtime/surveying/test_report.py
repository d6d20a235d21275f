"""The HTML report in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from roadscope.errors import SkippedInput
from roadscope.surveying.reports.html_report import write_html_report
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.records import Defect, Segment, Survey, TrackLine

pytestmark = pytest.mark.slow

HTML_INJECTION = "</script><img src=x onerror=\"document.title='ran'\">"


def create_survey(count, name="High Street"):
    line = shapely.LineString([(8, 47), (8.01, 47)])
    box = dict.fromkeys(["box_x1", "box_y1", "box_x2", "box_y2"], 0)
    defects = [
        Defect(
            id=f"D-{index:08x}",
            label="pothole" if index % 2 else name,
            score=0.9 if index % 4 == 1 else 0.4,
            lat=47,
            lon=float(lon),
            sightings=1,
            source=name,
            time_s=61.5,
            photo="data:,",
            segment_id="A@0" if lon < 8.005 else "A@100",
            **box,
        )
        for index, lon in enumerate(np.linspace(8, 8.01, count + 2)[1:-1])
    ]
    rating_values = {"coverage": 1, "cracked_pct": 25, "potholes": 1, "condition": "poor"}
    segments = [
        Segment(
            id=f"A@{start_m}",
            road_id="A",
            road_name=name,
            from_m=start_m,
            to_m=start_m + 100,
            geometry=line,
            **rating_values,
        )
        for start_m in (0, 100)
    ]
    track = [TrackLine(source=name, from_s=0, to_s=9, length_m=9, geometry=line)]
    diagnostics = Diagnostics(skipped=[SkippedInput(name, "it is broken")])
    return Survey(defects, segments, track, remarks=diagnostics)


@pytest.fixture
def open_report(browser, tmp_path):
    requests, errors = [], []

    def open_page(survey, width=1200):
        write_html_report(tmp_path / "report.html", survey, "")
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.route("http*://**", lambda route: (requests.append(route.request.url), route.abort()))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())
        return page, requests

    yield open_page
    assert not errors


def test_map_click_opens_defect_and_filters_narrow_gallery(open_report):
    page, _ = open_report(create_survey(9))
    page.locator("#map").click()  # the fifth defect lies at its center
    assert "D-00000004" in page.inner_text("#detail")
    assert "at 1:01.5" in page.inner_text("#detail")
    page.keyboard.press("Escape")
    page.get_by_role("checkbox", name="High Street").uncheck()
    assert page.inner_text("#shown") == "4 of 9"
    page.fill("#score", "0.5")
    assert page.locator(".card").count() == 2
    page.locator("#strip g").first.click()
    assert page.inner_text("#shown") == "1 of 9"


def test_no_request_is_made_until_base_map_is_enabled(open_report):
    page, requests = open_report(create_survey(3))
    page.wait_for_timeout(200)
    assert not requests
    with page.expect_request("https://tile.openstreetmap.org/**"):
        page.check("#base-map")


def test_html_in_names_is_escaped(open_report):
    page, _ = open_report(create_survey(3, HTML_INJECTION))
    page.hover("#map", position={"x": 150, "y": 230})
    assert HTML_INJECTION in page.inner_text(".leaflet-tooltip")
    page.locator(".card").last.click()
    for selector in ("#detail", "#worst", "#caveats", "#labels"):
        assert HTML_INJECTION in page.inner_text(selector)
    assert page.locator("img[src=x]").count() == 0


def test_large_survey_has_bounded_dom_and_fits_narrow_viewport(open_report):
    page, _ = open_report(create_survey(20_000), width=380)
    assert page.inner_text("#shown") == "20,000 of 20,000"
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_assets_are_counted_separately_and_mapped_only_on_request(open_report):
    survey = create_survey(9)
    manhole = replace(survey.defects.pop(4), label="manhole")  # at the center of the map
    page, _ = open_report(replace(survey, assets=[manhole]))
    assert page.inner_text("#shown") == "8 of 8"
    assert page.locator(".card").count() == 8
    assert "Manhole" not in page.inner_text("header") + page.inner_text("#filters")
    assert page.inner_text("#asset-counts") == "Manhole 1"
    page.check("#asset-layer")
    page.locator("#map").click()
    assert page.inner_text("#detail-title") == "Manhole"
    page.keyboard.press("Escape")
    page.uncheck("#asset-layer")
    page.locator("#map").click()
    assert not page.is_visible("#detail")


def test_report_without_assets_shows_no_asset_controls(open_report):
    page, _ = open_report(create_survey(3))
    assert "Assets" not in page.inner_text("main")


def test_empty_survey_shows_message_and_no_map(open_report):
    page, _ = open_report(Survey())
    assert "No defect was found" in page.inner_text("main")
    assert not page.is_visible("#map")
