"""What the heading of a column means for a model."""

import enum
import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..errors import InputError, suggestion
from ..io.measurements import UNNAMED_INDEX, Columns
from ..io.syntax import Mistake, read_formula
from ..model import Model
from ..network import Expression, Number, Symbol, Time
from ..network.expression import names, substitute

MAX_FORMULA_CHARACTERS = 10_000
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^\[\]]*\])$")
_TIME_UNITS = "ms|s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?"
_TIME = re.compile(rf"#?\s*(times?|ts?|time ?points?)([\s_/,.]+(in )?({_TIME_UNITS}))?", re.I)
_EXPERIMENT = re.compile(r"experiment([\s_]?id)?|member", re.I)
_INITIAL = re.compile(r"(.+?)\s*\(0\)")
_ERROR = re.compile(r"(.+?)[\s_.]+(?:sd|std|stdev|sigma|se|sem|err|error)", re.I)


class Role(enum.Enum):
    TIME = enum.auto()
    EXPERIMENT = enum.auto()
    MEASUREMENT = enum.auto()
    NOISE = enum.auto()
    CONDITION = enum.auto()


class Meaning(NamedTuple):
    role: Role
    name: str = ""  # of what is measured or set


class Vocabulary:
    """The names that data may use.

    Attributes:
        formulas: the formula of each quantity that is defined, or that a heading has named.
        extra: the fitted parameters that only the formulas of observables have.
    """

    def __init__(self, model: Model, observables: Mapping[str, str], fitted: Collection[str]):
        self.model = model
        self._new = [name for name in fitted if name not in model]
        self.formulas: dict[str, Expression] = {}
        for name, text in observables.items():
            if not (isinstance(name, str) and isinstance(text, str)):
                raise InputError(f"observables must map names to text, got {name!r}: {text!r:.60}")
            try:
                self.formulas[name] = self._formula(text)
            except Mistake as mistake:
                place = f"the observable {name} = {text:.60}, at character {mistake.position + 1}"
                raise InputError(f"{place}: {mistake.cause}") from None
        self._defined = tuple(self.formulas)
        network = model.network
        changing = (*model.observables, *network.named_reactions, *sorted(network.assigned))
        self._measurable = dict.fromkeys((*self._defined, *model.species, *changing))
        used = {name for formula in self.formulas.values() for name in names(formula)}
        self.extra = [name for name in self._new if name in used]

    def meanings(
        self, columns: Columns, time: str | None, ignore: Collection[str]
    ) -> dict[str, Meaning]:
        """The meaning of each column that is used. Exactly one is the time."""
        headings = [x for x in columns.names if x not in ignore and x != UNNAMED_INDEX]
        clock = self._clock(columns, headings, time)
        found = {Meaning(Role.TIME): clock}
        for heading in headings:
            if heading == clock:
                continue
            meaning = self._meaning(heading) or self._meaning(_UNIT.sub("", heading))
            if meaning is None:
                raise InputError(
                    f"{columns.source}: the column {heading!r:.60} matches nothing in the model"
                    f"{suggestion(heading, self._measurable)}\n"
                    "Rename it, define it as an observable, or ignore it."
                )
            if meaning in found:
                raise InputError(
                    f"{columns.source}: the columns {found[meaning]!r} and {heading!r} mean the "
                    "same; give replicates rows of their own"
                )
            found[meaning] = heading
        for (role, name), heading in found.items():
            if role is Role.NOISE and Meaning(Role.MEASUREMENT, name) not in found:
                raise InputError(f"{columns.source} has {heading!r}, but no column for {name}")
        return {heading: meaning for meaning, heading in found.items()}

    def _clock(self, columns: Columns, headings: list[str], time: str | None) -> str:
        if time is not None:
            if time not in columns.names:
                hint = suggestion(str(time), columns.names)
                raise InputError(f"{columns.source} has no column {time!r}{hint}")
            return time
        clocks = [x for x in headings if _TIME.fullmatch(_UNIT.sub("", x))]
        clocks = [x for x in clocks if x not in self.model and x not in self._defined]
        if len(clocks) > 1:
            raise InputError(
                f"{columns.source}: both {clocks[0]!r} and {clocks[1]!r} may be the time; "
                "ignore one"
            )
        for name in (*clocks, "time", UNNAMED_INDEX):
            if name in columns.names:
                return name
        raise InputError(
            f"{columns.source} has no column named time{suggestion('time', headings)}\n"
            "Rename the column of times, or name it with the option time."
        )

    def _meaning(self, heading: str) -> Meaning | None:
        if name := self._named(heading):
            return Meaning(Role.MEASUREMENT, name)
        if heading in self.model.network.parameter_index or heading in self.extra:
            return Meaning(Role.CONDITION, heading)
        if _EXPERIMENT.fullmatch(heading):
            return Meaning(Role.EXPERIMENT)
        if (match := _INITIAL.fullmatch(heading)) and (name := self._named(match[1])):
            return Meaning(Role.CONDITION, name) if name in self.model.species else None
        if (match := _ERROR.fullmatch(heading)) and (name := self._quantity(match[1])):
            return Meaning(Role.NOISE, name)
        return Meaning(Role.MEASUREMENT, name) if (name := self._quantity(heading)) else None

    def _named(self, heading: str) -> str | None:
        """What can be measured by this name, perhaps in brackets or in another case."""
        known = self._measurable
        name = heading if heading in known else heading.removeprefix("[").removesuffix("]")
        if name not in known:
            alike = [other for other in known if other.casefold() == name.casefold()]
            if len(alike) != 1 or name in self.model:
                return None
            name = alike[0]
        self.formulas.setdefault(name, Symbol(name))
        return name

    def _quantity(self, heading: str) -> str | None:
        """A name, or else a heading that is a formula in the state."""
        if name := self._named(heading):
            return name
        try:
            formula = self._formula(heading)
        except Mistake:
            return None
        used = set(names(formula))
        if used.isdisjoint(self._measurable) or not used.isdisjoint(self._new):
            return None
        self.formulas[heading] = formula
        return heading

    def _formula(self, text: str) -> Expression:
        if len(text) > MAX_FORMULA_CHARACTERS:
            raise Mistake(f"it is longer than {MAX_FORMULA_CHARACTERS:,} characters", 0)

        def resolve(symbol: Symbol) -> Expression:
            name = str(symbol.name)
            if name in self.model or name in self._new:
                return Symbol(name)
            if name in ("time", "pi"):
                return Time() if name == "time" else Number(math.pi)
            hint = suggestion(name, (*self.model.network.names, *self._new))
            cause = f"unknown name {name!r}{hint}\nA new parameter must be listed as free."
            raise Mistake(cause, getattr(symbol.name, "start_pos", 0))

        return substitute(read_formula(text), resolve)
