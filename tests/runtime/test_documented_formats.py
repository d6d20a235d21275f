import re

from helpers.paths import REPOSITORY_ROOT


def test_formats_page_lists_every_stored_survey_key():
    schema_paths = (REPOSITORY_ROOT / "src/roadscope/surveying/schema").glob("*.py")
    source = "".join(path.read_text("utf-8") for path in schema_paths)
    stored_keys = set(re.findall(r'Field\(\s*"(\w+)"', source))
    page = (REPOSITORY_ROOT / "docs/formats.md").read_text("utf-8")
    assert "cracked_pct" in stored_keys
    assert stored_keys - set(re.findall(r"`(\w+)`", page)) == set()
