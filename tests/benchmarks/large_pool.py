"""The pool of the scale benchmark: sleepers of 20 types, and idle jobs of 500 classes."""

import random

from tests.realpool.real_policies import LIMITS_WITH_CATALOGS, LONG_START

USERS = ("alice", "bob", "carol")


def machines(count, long_ads=False):
    """Returns the attributes of each machine, as ClassAd text. No two have the same Disk."""
    found = {}
    for number in range(count):
        model = number % 20
        cpus = (8, 16, 32, 64, 128)[model % 5]
        amounts = {
            "Cpus": cpus,
            "Memory": cpus * 1024 * (2, 3, 4, 8)[model // 5],
            "Disk": 400_000_000 + 1009 * number,
        }
        found[f"n{number:05}"] = {
            **amounts,
            **{f"Total{each}{name}": n for name, n in amounts.items() for each in ("", "Slot")},
            "OpSysMajorVer": 12 + model % 2,
            "HasScratch": str(model % 3 == 0).lower(),
            "Start": "true" if model % 4 else 'TARGET.Owner =!= "carol"',
        }
        if long_ads:
            found[f"n{number:05}"] |= {
                "Start": f"{found[f'n{number:05}']['Start']} && {LONG_START}",
                "WithinResourceLimits": LIMITS_WITH_CATALOGS,
                "Site": f'"site{number // 20 % 5}"',
                "RetireAt": 2**31 + number,
            }
    return found


def job_sizes(count, seed):
    """Returns megabytes of memory and kilobytes of disk, in pairs that all differ."""
    dice = random.Random(seed)
    disks = dice.sample(range(100_000 + seed, 20_000_000, 10), count)
    return [(dice.randrange(200, 16_000), disk) for disk in disks]


def job_classes(count):
    """Returns the user, cores, megabytes, kilobytes of disk and requirements of each job class."""
    dice = random.Random(1)
    requirements = ["true", "true", "TARGET.OpSysMajorVer == 13", "TARGET.HasScratch"]
    return [
        (
            USERS[number % 3],
            cpus := dice.choice([1, 1, 1, 2, 2, 4, 8]),
            cpus * dice.randrange(500, 6000, 100),
            1_000_000 + 1000 * number,
            dice.choice(requirements),
        )
        for number in range(count)
    ]
