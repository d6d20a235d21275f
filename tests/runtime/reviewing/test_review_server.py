"""The review server over HTTP: access checks, error responses and durability."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

import roadscope
from roadscope.reviewing.server import serve_review
from roadscope.surveying.storage.store import read_survey_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.simulated_surveys import run_survey


class Response(NamedTuple):
    status: int
    body: bytes
    headers: dict[str, str]


def send_request(server_url, path, body=None, headers=None):
    """GET `path`, or POST `body` to it as JSON."""
    with closing(HTTPConnection(urlsplit(server_url).netloc)) as connection:
        headers = {"Content-Type": "application/json"} | (headers or {})
        text = None if body is None else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, text, headers)
        response = connection.getresponse()
        return Response(response.status, response.read(), dict(response.getheaders()))


def copy_released_survey(directory):
    shutil.copyfile(RELEASED_DIRECTORY / "survey-2.gpkg", directory / "survey.gpkg")
    return directory


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    with serve_review(copy_released_survey(tmp_path_factory.mktemp("survey"))) as url:
        yield url


@pytest.mark.parametrize(
    ("path", "body", "headers", "expected_status", "expected_error"),
    [
        ("/", None, {"Host": "elsewhere.example"}, 403, "Forbidden"),
        ("/missing", None, {"Host": "elsewhere.example"}, 403, "Forbidden"),
        ("/undo", {}, {"Origin": "http://elsewhere.example"}, 403, "Forbidden"),
        ("/undo", {}, {"Content-Type": "text/plain"}, 400, "must be application/json"),
        ("/undo", {}, {"Content-Length": "two"}, 400, "must be application/json"),
        ("/decide", {"label": "x" * 10_000}, {}, 400, "at most 10,000 bytes"),
        ("/decide", {"frame": 0, "verdict": "accepted"}, {}, 400, "a defect id or a box"),
        ("/decide", {"frame": 0, "verdict": "accepted", "defect": "D-0"}, {}, 400, "the id 'D-0'"),
        ("/undo", None, {}, 404, "Not Found"),
        ("/survey.gpkg", None, {}, 404, "Not Found"),
        ("/../defects.csv", None, {}, 404, "Not Found"),
        ("/crops/..%2Fdefects.csv", None, {}, 400, "Defect '../defects.csv' has no photo"),
        ("/frames/99999", None, {}, 400, "got 99999"),
    ],
)
def test_invalid_request_gets_json_error(
    server_url, path, body, headers, expected_status, expected_error
):
    response = send_request(server_url, path, body, headers)
    assert response.status == expected_status
    assert list(json.loads(response.body)) == ["error"]
    assert expected_error in json.loads(response.body)["error"]
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_unknown_verdict_is_rejected(server_url):
    response = send_request(server_url, "/decide", {"frame": 0, "verdict": "maybe"})
    assert response.status == 400
    assert "verdict" in json.loads(response.body)["error"]


def test_page_is_served_on_loopback_without_logging(server_url, capfd, caplog):
    assert server_url.startswith("http://127.0.0.1:")
    response = send_request(server_url, "/")
    assert response.status == 200
    assert response.headers["Content-Type"] == "text/html; charset=utf-8"
    assert response.headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_second_review_of_same_survey_is_rejected(tmp_path):
    with (
        serve_review(copy_released_survey(tmp_path)),
        pytest.raises(roadscope.RoadscopeError, match="Another"),
        serve_review(tmp_path),
    ):
        pass


def test_port_in_use_is_reported(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(roadscope.RoadscopeError, match="cannot be used"),
        serve_review(copy_released_survey(tmp_path), listener.getsockname()[1]),
    ):
        pass


@pytest.mark.slow
def test_crop_is_served_by_defect_id(survey_directory):
    defect = read_survey_file(survey_directory).survey.defects[0]
    with serve_review(survey_directory) as url:
        response = send_request(url, f"/crops/{defect.id}")
    assert response.status == 200
    assert response.body == (survey_directory / defect.photo).read_bytes()


@pytest.mark.slow
def test_acknowledged_decision_persists_after_kill_and_reaches_reports(survey_directory):
    defect = read_survey_file(survey_directory).survey.defects[0]
    command = [sys.executable, "-m", "roadscope", "review", survey_directory, "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[2]
            body = {"frame": 0, "verdict": "rejected", "defect": defect.id}
            response = send_request(url, "/decide", body)
        finally:
            process.kill()
    with serve_review(survey_directory):
        pass
    assert response.status == 200
    assert defect.id not in (survey_directory / "defects.csv").read_text()
    assert "rejected 1 more" in (survey_directory / "report.html").read_text()


@pytest.mark.slow
def test_moved_source_is_resolved_by_content_hash(tmp_path, simulated_drive):
    (tmp_path / "card").mkdir()
    shutil.copy(simulated_drive.clips[0], tmp_path / "card" / "v.mp4")
    run_survey(simulated_drive, tmp_path / "card", tmp_path / "out")
    (tmp_path / "card").rename(tmp_path / "archive")
    with serve_review(tmp_path / "out") as url:
        assert b"--sources" in send_request(url, "/frames/3.jpg").body
    with serve_review(tmp_path / "out", sources=tmp_path / "archive") as url:
        assert send_request(url, "/frames/3.jpg").body.startswith(b"\xff\xd8")
