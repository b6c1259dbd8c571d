"""A queue of more job classes than one cycle takes in."""

import classad2

from roosterd.condor.worker.schedd import MAX_CLASSES, window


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
