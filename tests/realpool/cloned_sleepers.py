"""Many sleepers for the price of one: a real node's offline ad, advertised under other names."""

import json
import sys


def advertise(pool, donor, clones):
    """`clones` maps short host names to the attributes that differ, as ClassAd text."""
    pool.run(["python", __file__, donor.name], input=json.dumps(clones), timeout=600)


def _main(donor):
    import classad2
    import htcondor2

    collector = htcondor2.Collector()
    (real,) = collector.query(htcondor2.AdType.Startd, f'Machine == "{donor}"')
    for name in [name for name in real if "Match" in name or name.startswith("Update")]:
        del real[name]
    text, ads = repr(real), []
    clones = json.load(sys.stdin)
    for number, (name, changes) in enumerate(clones.items(), 1):
        mac = ":".join(f"{byte:02x}" for byte in (2, 0x78, *number.to_bytes(4)))
        changes = {"HardwareAddress": f'"{mac}"', "Start": "true", **changes}
        own = "".join(f"; {attribute} = {value}" for attribute, value in changes.items())
        renamed = text.replace(donor, f"{name}.{donor.partition('.')[2]}")
        ads.append(classad2.ClassAd(f"{renamed[:-1]}{own} ]"))
        if len(ads) == 500 or number == len(clones):
            collector.advertise(ads, "UPDATE_STARTD_AD")
            ads = []


if __name__ == "__main__":
    _main(sys.argv[1])
