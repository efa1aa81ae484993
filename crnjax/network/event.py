"""Events: sudden changes that the model's own state sets off."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .expression import Expression


@dataclass(frozen=True)
class Event:
    """Assignments that are made when a trigger turns from false to true, as in SBML.

    Attributes:
        assignments: species or parameters, and their new values. All are made at once.
        delay: the time from the trigger to the assignments.
        priority: of events that are due together, the highest goes first.
        cancellable: whether it is dropped if the trigger turns false before it is due.
        at_start: whether a trigger that holds from the start counts as turning true.
        late: whether the values are worked out when it is due, and not when it is triggered.
        fails: whether the run fails when it happens, as when a constraint is broken.
    """

    trigger: Expression
    assignments: tuple[tuple[str, Expression], ...] = ()
    delay: Expression | None = None
    priority: Expression | None = None
    cancellable: bool = False
    at_start: bool = False
    late: bool = False
    fails: bool = False

    @property
    def formulas(self) -> list[Expression]:
        optional = (x for x in (self.delay, self.priority) if x is not None)
        return [self.trigger, *(value for _, value in self.assignments), *optional]

    def rewritten(self, rewrite: Callable[[Expression], Expression]) -> "Event":
        """The same, with a function applied to each formula."""
        return replace(
            self,
            trigger=rewrite(self.trigger),
            assignments=tuple((name, rewrite(value)) for name, value in self.assignments),
            delay=self.delay and rewrite(self.delay),
            priority=self.priority and rewrite(self.priority),
        )
