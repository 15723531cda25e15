"""The service's settings, which come from environment variables. Each part declares its own in a subclass."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from joulebook.support.errors import Invalid
from joulebook.support.fields import describe_all


def variable_for(field: str) -> str:
    return f"JOULEBOOK_{field.upper()}"


class Settings(BaseSettings):
    """The field `smtp_host` is set by JOULEBOOK_SMTP_HOST. Values are trimmed, and a blank one counts as unset."""

    model_config = SettingsConfigDict(
        alias_generator=variable_for, case_sensitive=True, enable_decoding=False, validate_default=False, frozen=True
    )

    def __init__(self) -> None:
        try:
            super().__init__()
        except ValidationError as error:
            raise Invalid(describe_all(error.errors())) from None

    @model_validator(mode="before")
    @classmethod
    def _trim(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value.strip() for name, value in given.items() if value.strip()}


def read_variable(name: str) -> str:
    """Read a variable that cannot be a field, because its name depends on the site file."""
    return os.environ.get(name, "").strip()


def words(text: str) -> list[str]:
    """Split a list whose items have commas or spaces between them."""
    return text.replace(",", " ").split()


def _origin(url: str) -> str:
    """Write the URL as a browser writes it in the Origin header: in lower case, and without a default port."""
    if not (parts := re.fullmatch(r"(https?)://([\w.-]+|\[[\da-f:]+\])(:\d+)?/?", url.lower())):
        raise ValueError("expected https://HOST or https://HOST:PORT, with no path")
    scheme, host, port = parts.groups("")
    is_default = (scheme, port) in (("https", ":443"), ("http", ":80"))
    return f"{scheme}://{host}{'' if is_default else port}"


class PublicSettings(Settings):
    """Settings that include the address at which users reach the service."""

    public_url: Annotated[str | None, AfterValidator(_origin)] = None
