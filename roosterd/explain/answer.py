"""What `why` says about a job or a machine. The codes and field names in its JSON are public."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from roosterd.core.enums.jobs import Reason
from roosterd.explain import messages
from roosterd.explain.messages import JobReason

Facts = Mapping[str, object]


@dataclass(frozen=True)
class Answer:
    reason: str
    verdict: str  # The verdict is one line.
    evidence: Sequence[str]
    remedy: str
    facts: Facts = field(default_factory=dict)  # The facts are the evidence as data, for JSON.
    next: str = ""  # This says what happens next to a machine.
    parts: Sequence[tuple[int, "Answer"]] = ()  # So many like jobs get each of these answers.
    for_users: str = ""  # This takes the place of a remedy that only an administrator can apply.
    details: Sequence[str] = ()  # This further evidence is printed only on request.

    def for_a_user(self) -> "Answer":
        parts = [(count, part.for_a_user()) for count, part in self.parts]
        return replace(self, remedy=self.for_users or self.remedy, parts=parts)

    def as_json(self) -> dict[str, object]:
        evidence = [*self.evidence, *self.details]
        words = {"verdict": self.verdict, "evidence": evidence, "remedy": self.remedy}
        fates = [{"jobs": count, **answer.as_json()} for count, answer in self.parts]
        optional = {"next": self.next, "fates": fates}
        more = {name: value for name, value in optional.items() if value}
        return {"reason": self.reason, **words, **self.facts, **more}


def worded(
    reason: Reason | JobReason,
    evidence: Sequence[str] = (),
    facts: Facts | None = None,
    **values: object,
) -> Answer:
    """Returns the answer in the words of the reason's row, with `values` filled in."""
    row = messages.REASON[reason] if isinstance(reason, Reason) else messages.JOB_REASON[reason]
    verdict, remedy = row.text.format(**values), row.remedy.format(**values)
    for_users = row.for_users.format(**values)
    return Answer(reason, verdict, evidence, remedy, facts or {}, for_users=for_users)
