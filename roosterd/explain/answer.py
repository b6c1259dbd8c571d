"""What `why` says about a job or a machine. The codes and field names in its JSON are public."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roosterd.core.enums.jobs import Reason
from roosterd.explain.answer_fields import AnswerFields, Facts
from roosterd.explain.messages.jobs import JOB_REASON, REASON, JobReason


@dataclass(frozen=True)
class JobSubject:
    """The job that was asked about."""

    job: str
    """Its id, as `12.3`."""
    schedd: str
    """The schedd that has it."""
    user: str
    """Whose it is."""


@dataclass(frozen=True)
class HostSubject:
    """The machine that was asked about."""

    host: str
    """Its full name."""


class AnswerPart(NamedTuple):
    """So many like jobs get this answer."""

    jobs: int
    answer: Answer


@dataclass(frozen=True)
class Answer:
    reason: str
    verdict: str  # The verdict is one line.
    evidence: Sequence[str]
    remedy: str
    facts: Facts = field(default_factory=lambda: Facts())  # These are the evidence as data.
    next: str = ""  # This says what happens next to a machine.
    parts: Sequence[AnswerPart] = ()
    for_users: str = ""  # This takes the place of a remedy that only an administrator can apply.
    details: Sequence[str] = ()  # This further evidence is printed only on request.

    def for_a_user(self) -> Answer:
        """Returns the answer with remedies that someone who cannot give orders can apply."""
        parts = [AnswerPart(jobs, answer.for_a_user()) for jobs, answer in self.parts]
        return replace(self, remedy=self.for_users or self.remedy, parts=parts)

    def as_json(self) -> dict[str, object]:
        fields = AnswerFields(
            reason=self.reason,
            verdict=self.verdict,
            evidence=[*self.evidence, *self.details],
            remedy=self.remedy,
        )
        if self.next:
            fields["next"] = self.next
        if self.parts:
            fields["fates"] = [{"jobs": jobs, **answer.as_json()} for jobs, answer in self.parts]
        return {**fields, **self.facts}


def worded(
    reason: Reason | JobReason,
    evidence: Sequence[str] = (),
    facts: Facts | None = None,
    **values: object,
) -> Answer:
    """Returns the answer in the words of the reason's row, with `values` filled in."""
    row = REASON[reason] if isinstance(reason, Reason) else JOB_REASON[reason]
    return Answer(
        reason=reason,
        verdict=row.text.format(**values),
        evidence=evidence,
        remedy=row.remedy.format(**values),
        facts=facts or Facts(),
        for_users=row.for_users.format(**values),
    )
