"""Sound input, damaged at random in the ways that parsers find hardest."""

import copy
import re
import traceback
from collections import Counter
from contextlib import contextmanager

from joulebook.support.errors import Conflict, Forbidden, Invalid, NotFound

INTEGERS = [0, 1, -1, 255, 2**31, 2**32, 10**12, 2**53, 2**63 - 1, 2**63, -(2**63), 2**64, 10**30, 10**400]
REALS = [0.0005, 1e-9, 5e-324, 1e6, 1e10, 9e15, 1e308, -1e308, float("inf"), float("nan")]
TIMES = ["0000-00-00", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-12-31", "2026-02-30", "9999"]
TIMES += ["1970-01-01", "1970-01", "2200-01", "0001-01", "9999-12", "9999-12-31", "0001-01-01", "2200-01-01T00:00:00Z"]
TIMES += ["2026-03-29T02:30:00", "2026-01-01T24:00:60", "99999999999-00:00:00", "1970-01-01T00:00:00Z", "2200-01-01"]
WORDS = ["", " ", "None", "Unknown", "(null)", "UNLIMITED", "RUNNING", "RESIZING", "PENDING", "true", "1.batch", "1_1"]
WORDS += ["\0", "\r", "\n", "\t", "\ufeff", "\u2028", "\u0663", "\u00b2", "\u0130", "\U0001f600", "\ud800", "x" * 3000]
WORDS += [*"\"'\\|,;:=[]{}()#%+-./_", "1.2.3", "1,5", "1E", "4G", "9" * 5000, "n[9-1]", "n[1-999999999]", "[" * 2000]
TEXTS = [*WORDS, *TIMES, *map(str, INTEGERS + REALS)]
VALUES = [*WORDS, *TIMES, *INTEGERS, *REALS, None, True, False, [], {}, [None], [[1]], {"": {}}]


def damaged(text, random):
    parts = re.findall(random.choice([r"\w+|.", r"[\w.:+-]+|."]), text, re.DOTALL) or [""]
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at = random.randrange(len(parts))
        word = random.choice([k for k, part in enumerate(parts) if part[:1].isalnum()] or [at])
        match random.randrange(10):
            case 0:
                parts[at] = ""
            case 1:
                parts[at] += random.choice(TEXTS)
            case 2:
                parts[at] = random.choice(parts)
            case 3:
                del parts[at + 1 :]
            case 4:
                parts[word] = parts[word][:-1] + random.choice(WORDS)
            case _:
                parts[word] = random.choice(TEXTS)
    return "".join(parts)


def damaged_document(document, random):
    """A copy of nested lists and dictionaries, with some values changed, repeated or left out."""
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2, 3])):
        owner, key = random.choice(list(_places(document)))
        match random.randrange(8), owner[key]:
            case 0, _ if len(owner) > 1:
                del owner[key]
            case 1, list():
                owner[key] = owner[key] + copy.deepcopy(owner[key])
            case 2 | 3 | 4, str():
                owner[key] = damaged(owner[key], random)
            case 2 | 3 | 4 | 5, int() | float():
                owner[key] = random.choice(INTEGERS + REALS)
            case _:
                owner[key] = copy.deepcopy(random.choice(VALUES))
    return document


def _places(owner):
    for key, value in owner.items() if isinstance(owner, dict) else enumerate(owner):
        yield owner, key
        if isinstance(value, dict | list):
            yield from _places(value)


def encoded(text):
    """A lone surrogate becomes bytes that are not UTF-8."""
    return text.encode(errors="surrogatepass")


class Crashes:
    """Keeps one input for each place that crashes instead of refusing, so that a long run shows them all."""

    def __init__(self):
        self.found, self._taken = {}, Counter()

    @contextmanager
    def of(self, given, refusals=(Invalid, Conflict, Forbidden, NotFound)):
        try:
            yield
        except refusals:
            pass
        except BaseException as error:  # a panic in polars is no Exception
            if isinstance(error, KeyboardInterrupt):
                raise
            self.note(error, given)

    def note(self, error, given):
        error = error.__context__ if error.__suppress_context__ and not error.__cause__ else error
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f"{frame.filename}:{frame.lineno}" for frame in frames if "/service/joulebook/" in frame.filename]
        self.found.setdefault((type(error), *ours[-2:]), f"{error!r:.400}\n  at {ours[-3:]}\n  of {given!r:.1500}")

    def took(self, count=1, kind="input"):
        """Count damaged input that was really taken in. A call can return and yet have refused every line."""
        self._taken[kind] += count

    def check(self):
        assert not self.found, "\n".join(self.found.values())
        assert self._taken, "all was refused, so little was tried"
        assert all(self._taken.values()), f"all of one kind was refused, so little was tried: {self._taken}"
