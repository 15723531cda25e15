"""How people may sign in. Each field is set by JOULEBOOK_ and its name in capitals."""

import os
from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

from joulebook.access.address import public_url
from joulebook.core.units import HOUR
from joulebook.errors import Invalid
from joulebook.fields import describe_all

Hours = Annotated[float, Field(gt=0, le=24 * 366)]


class Settings(BaseModel, frozen=True, alias_generator=lambda name: f"JOULEBOOK_{name.upper()}"):
    public_url: str | None = None
    session_hours: Hours = 24
    session_idle_hours: Hours = 8

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        try:
            return cls.model_validate(given | {"JOULEBOOK_PUBLIC_URL": public_url()})
        except ValidationError as error:
            raise Invalid(describe_all(error.errors())) from None

    @property
    def https(self) -> bool:
        return (self.public_url or "").startswith("https:")

    @property
    def lifetime_ms(self) -> int:
        return round(self.session_hours * HOUR)

    @property
    def idle_ms(self) -> int:
        return round(self.session_idle_hours * HOUR)
