"""Reading and validating user settings, with error messages that name the invalid key."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from roadscope.errors import RoadscopeError
from roadscope.utils.files import check_file_size

MAX_SETTINGS_MB = 1


class Settings(BaseModel):
    """The base class of user settings: immutable, with no unknown keys and no NaN or infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(check_file_size(path, MAX_SETTINGS_MB).read_text("utf-8-sig"))
    except FileNotFoundError:
        raise RoadscopeError(f"There is no file at {path}.") from None
    except ValueError as error:
        raise RoadscopeError(f"{path} is not valid TOML in UTF-8: {error}") from None


def validate_config[T: Settings](
    settings_type: type[T], values: dict[str, Any], description: str
) -> T:
    """Return `values` as a `settings_type`. `description` names their source in the error."""
    try:
        return settings_type.model_validate(values)
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, item['loc']))}: "
            + ("no such setting" if item["type"] == "extra_forbidden" else item["msg"])
            for item in error.errors()
        )
        raise RoadscopeError(f"{description} is not valid. {'; '.join(messages)}") from None
