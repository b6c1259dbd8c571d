"""A schedd's groups of jobs may come twice, and may be more than one cycle reads."""

import classad2

from roosterd.condor.worker.schedd import MAX_CLASSES, once_each, window


def test_a_group_that_the_schedd_sends_twice_is_counted_once():
    def numbered(number, count):
        return classad2.ClassAd({"Id": number, "JobIds": f"{number}.0", "JobCount": count})

    answer = [numbered(1, 5), numbered(2, 7), numbered(2, 7), numbered(3, 7)]
    assert [each["JobCount"] for each in once_each(answer)] == [5, 7, 7]


def group(user, number):
    return classad2.ClassAd(f'[User = "{user}"; JobCount = 2; JobIds = "{number}.0 {number}.1"]')


def test_a_flood_of_classes_takes_turns_and_crowds_out_nobody():
    flood = MAX_CLASSES + 1000
    groups = [*(group("alice", number) for number in range(flood)), group("bob", flood)]
    woken_for, bobs, seen = "7.0 7.1", f"{flood}.0 {flood}.1", set()
    for turn in (1, 2):
        chosen, left_out = window(groups, {woken_for}, turn)
        ids = {each["JobIds"] for each in chosen}
        assert {woken_for, bobs} <= ids
        assert (len(ids), left_out) == (MAX_CLASSES + 1, 2 * 1000)
        seen |= ids
    assert len(seen) == len(groups)
