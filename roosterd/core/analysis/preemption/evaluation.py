"""Evaluates an expression between one job and thousands of slots, once for each distinct input."""

from collections.abc import Mapping

from roosterd.core.classads.ad import Ad, evaluate, references

Attributes = Mapping[str, str]


class Question:
    """An expression in the slot's scope, or with `of_job` in the job's."""

    def __init__(self, text: str, job: Ad, of_job: bool = False) -> None:
        self.text, self._job, self._of_job = text, job, of_job
        self._names: tuple[str, ...] = ()
        self._answers: dict[tuple[str | None, ...], object] = {}
        self._inputs: dict[tuple[str | None, ...], Ad] = {}

    def reads(self, slot: Attributes) -> tuple[set[str], set[str]]:
        """The names that it may look up in the slot and in the job, directly or not."""
        ads = (slot, self._job.attrs)
        names: tuple[set[str], set[str]] = (set(), set())
        pending = [(self.text, int(self._of_job))]
        while pending:
            text, own = pending.pop()
            found = references(text)
            abroad = found.theirs | found.unscoped.difference(ads[own])
            for side, wanted in ((own, found.mine | found.unscoped), (1 - own, abroad)):
                pending += [(ads[side][n], side) for n in wanted - names[side] if n in ads[side]]
                names[side].update(wanted)
        return names

    def ask(self, slot: Attributes) -> object:
        key = tuple(map(slot.get, self._names))
        if key not in self._answers:
            job = self._job_for(slot, key)
            key = tuple(map(slot.get, self._names))
            small = Ad({name: slot[name] for name in self._names if name in slot})
            pair = (job, small) if self._of_job else (small, job)
            self._answers[key] = evaluate(self.text, *pair)
        return self._answers[key]

    def _job_for(self, slot: Attributes, key: tuple[str | None, ...]) -> Ad:
        """The part of the job that matters. Slots that differ only in numbers share it."""
        shape = tuple("0" if text and text.isdigit() else text for text in key)
        if shape not in self._inputs:
            in_slot, in_job = self.reads(slot)
            attrs = self._job.attrs
            job = Ad({name: attrs[name] for name in in_job if name in attrs})
            if not in_slot.issubset(self._names):
                # Keys grow longer, so that no answer under an old key is found again.
                self._names += tuple(in_slot.difference(self._names))
                return job
            self._inputs[shape] = job
        return self._inputs[shape]

    def values(self, slot: Attributes) -> dict[str, str]:
        """What it reads, for a person to check."""
        in_slot, in_job = self.reads(slot)
        values = {f"slot {name}": slot[name] for name in sorted(in_slot) if name in slot}
        attrs = self._job.attrs
        values |= {f"job {name}": attrs[name] for name in sorted(in_job) if name in attrs}
        missing = (in_slot | in_job).difference(slot, attrs, ["currenttime"])
        return values | dict.fromkeys(sorted(missing), "undefined")
