"""The part of a simulated audit that is the same through the API and through commands."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BoundObservation:
    """An audit's stated lower bound, and the true accuracy at the same moment."""

    lower_bound: float
    true_accuracy: float

    @property
    def is_violation(self) -> bool:
        return self.lower_bound > self.true_accuracy + _ROUNDING_TOLERANCE


class SimulatedAudit(ABC):
    """One job whose true labels are known, and the record of its audit."""

    def __init__(self) -> None:
        self.true_labels: dict[str, str] = {}  # by id, for exactly the items that are in the job
        self.observations: list[BoundObservation] = []
        self.answer_count = 0
        self.uncounted_answer_count = 0  # set by a scenario that requires every answer to be evidence

    @abstractmethod
    def read_audit(self) -> tuple[float, dict[str, str]]:
        """Return the audit's lower bound, and its results by id."""

    @abstractmethod
    def answer_draws(self, count: int) -> list[str]:
        """Draw up to `count` items, give them their true labels, and return the ids that were answered."""

    def observe_bound(self) -> None:
        """Record the bound and the accuracy over all the job's items. An item with no result is wrong."""
        lower_bound, results = self.read_audit()
        correct_count = sum(results.get(item_id) == label for item_id, label in self.true_labels.items())
        self.observations.append(BoundObservation(lower_bound, correct_count / len(self.true_labels)))

    def answer_until(self, target: float, batch_size: int) -> None:
        """Answer draws until the bound reaches `target` or none is left, observing before and after each."""
        self.observe_bound()
        while self.observations[-1].lower_bound < target and self.answer_draws(batch_size):
            self.observe_bound()
