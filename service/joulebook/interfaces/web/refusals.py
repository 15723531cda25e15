"""Why a form or a filter was refused: in the user's words, and sorted by the field that each reason is about."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starlette.datastructures import ImmutableMultiDict

from joulebook.interfaces.web.filters import sentence
from joulebook.support.fields import describe

# What to say for each kind of pydantic's errors. The first key that the kind starts with applies.
ADVICE = {
    "missing": "fill this in",
    "string_too_short": "fill this in",
    "string_too_long": "enter at most {max_length} characters",
    "date": "enter a date that exists, such as 2026-03-31",
    "int_": "enter a whole number",
    "float_": "enter a number",
    "decimal_parsing": "enter a number",
    "finite_number": "enter a number",
    "greater_than_equal": "enter {ge} or more",
    "greater_than": "enter more than {gt}",
    "less_than_equal": "enter {le} or less",
    "less_than": "enter less than {lt}",
    "literal_error": "choose one of those listed",
    "bool_": "tick this, or leave it empty",
}
DATE_ADVICE = {"greater_than_equal": "enter {ge} or a later day", "less_than_equal": "enter {le} or an earlier day"}
# Operations word their messages for the API and the command. These patterns word them for someone at a form.
REWORDED = {
    r"^expected ": "enter ",
    r", got ('.*|\".*|[\d.-]+|None)$": "",
    r"not before from$": "not before the From date",
}
FIELD = r"([a-z_]+): "


def in_plain_words(error: Any) -> str:
    """One of pydantic's errors as `field: what to do about it`."""
    limits = error.get("ctx", {})
    is_date = any(re.fullmatch(r"\d{4}-\d\d-\d\d", str(limit)) for limit in limits.values())
    for kind, advice in (DATE_ADVICE if is_date else ADVICE).items():
        if error["loc"] and error["type"].startswith(kind):
            return f"{error['loc'][0]}: {advice.format_map({name: _limit(value) for name, value in limits.items()})}"
    return describe(error)


def _limit(value: object) -> str:
    return f"{value:,}".removesuffix(".0") if isinstance(value, int | float) else str(value)


def reasons_by_field(message: str, typed: ImmutableMultiDict[str, Any]) -> dict[str, str]:
    """Sort the parts of a message by their fields. The key "" has what is about no field.

    A part is about the field whose name it starts with, or else about the field whose text it quotes.
    """
    reasons: dict[str, str] = {}
    names = "|".join(map(re.escape, typed))
    for part in re.split(rf"(?:; |\n)(?=(?:{names}): )", message):
        if named := re.match(FIELD, part):
            name, part = named[1], part[named.end() :]
        else:
            name = next((name for name, text in typed.items() if text and repr(str(text).strip()) in part), "")
        for pattern, plain in REWORDED.items() if name else ():
            part = re.sub(pattern, plain, part)
        reasons[name] = f"{reasons.get(name, '')} {sentence(part)}".strip()
    return reasons


class NewName(NamedTuple):
    """A name that nothing has yet, the field that it was typed into, and the label of the box that confirms it."""

    field: str
    name: str
    label: str


@dataclass
class Refusal:
    """What a page's fields need to show a refusal. It is false if nothing was refused.

    As the page is written, each field takes its own reason. What is left over goes above the page.
    """

    reasons: dict[str, str] = field(default_factory=dict)
    typed: ImmutableMultiDict[str, Any] = field(default_factory=ImmutableMultiDict)
    action: str = ""  # the address to which the form was posted; a filter has none
    new_name: NewName | None = None
    _taken: set[str] = field(default_factory=set)
    _in_another_form: bool = False

    def __bool__(self) -> bool:
        return bool(self.reasons)

    def is_about(self, *names: str) -> bool:
        return not self.reasons.keys().isdisjoint(names)

    def enter_form(self, action: str | None) -> str:
        """Note which form the fields that follow are in, as two forms may have fields of one name. None leaves it."""
        self._in_another_form = action not in (None, self.action)
        return ""

    def value(self, name: str, otherwise: object) -> object:
        """What was typed into a field of the refused form."""
        return otherwise if self._in_another_form else self.typed.get(name, otherwise)

    def is_ticked(self, name: str, value: str, otherwise: bool) -> bool:
        return value in self.typed.getlist(name) if self.action and not self._in_another_form else otherwise

    def take(self, name: str) -> str:
        """The reason to show beside a field, if it has one."""
        if self._in_another_form or name in self._taken or name not in self.reasons:
            return ""
        self._taken.add(name)
        return self.reasons[name]

    def left_over(self) -> Iterable[str]:
        for name, reason in self.reasons.items():
            if name not in self._taken:
                yield f"{name.replace('_', ' ').capitalize()}: {reason}" if name else reason
