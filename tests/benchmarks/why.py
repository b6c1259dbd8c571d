"""How long `roosterd why` takes on a real collector and schedd, here and on an access point.

The machines are copies of a real node's ads: 3,000 asleep, and 500 full with one job each. Each of
the 20,000 jobs asks for another size, and so is a class of its own.
"""

import json
import os
import statistics
import time

from tests.realpool import Pool

MACHINES, CLUSTERS, JOBS_EACH, RUNS = 3500, 20, 1000, 5

OURS = ("-constraint", "isString(RoosterdImage)")
ADVERTISE = """
import classad2, htcondor2
collector = htcondor2.Collector()
real = collector.query(htcondor2.AdType.Startd)
[asleep] = [ad for ad in real if ad.get("Offline")]
busy = [ad for ad in real if not ad.get("Offline")]
for n in range({machines}):
    host, mac = f"node{{n:04}}.pool.test", f"02:00:00:01:{{n >> 8:02x}}:{{n & 255:02x}}"
    address = f"<10.77.{{100 + (n >> 8)}}.{{n & 255}}:9618>"
    ads = [classad2.ClassAd(repr(ad)) for ad in (busy if n % 7 == 1 else [asleep])]
    for ad in ads:
        ad["Name"] = ad["Name"].partition("@")[0] + "@" + host
        ad.update(Machine=host, HardwareAddress=mac, MyAddress=address, StartdIpAddr=address)
        ad["Disk"], ad["TotalSlotDisk"] = ad["Disk"] + n, ad["TotalSlotDisk"] + n
        ad["ClassAdLifetime"] = 3600
    collector.advertise(ads, "UPDATE_STARTD_AD")
"""


def fill(pool):
    pool.add_sleepers("small", cpus=8, memory=16384)
    full = pool.add_node("large", cpus=16, memory=32768)
    pool.submit(seconds=3600, extra=f'request_cpus = 16\nrequirements = Machine == "{full.name}"')
    pool.wait_until(lambda: pool.ads('Activity == "Busy"'), what="the large node is full")
    # The negotiator still answers questions, but does not hand out the copies.
    pool.reconfigure("NEGOTIATOR_INTERVAL = 3600\nNEGOTIATOR_CYCLE_DELAY = 3600")
    pool.run(["python", "-c", ADVERTISE.format(machines=MACHINES)], timeout=600)
    users = ("alice", "bob", "carol")
    sizes = "request_memory = {}\nrequest_disk = 1000 + $(Process)"
    clusters = [
        pool.submit(JOBS_EACH, user=users[n % 3], extra=sizes.format(256 + 32 * n))
        for n in range(CLUSTERS)
    ]
    return {
        "a job that a sleeper fits": clusters[-1],
        "a job that no machine fits": pool.submit(extra="request_memory = 99000"),
        "a job that must preempt": pool.submit(user="bob", extra="request_cpus = 16"),
        "a machine": "node0500",
    }


def measure(roosterd, subjects):
    for what, subject in subjects.items():
        seconds = []
        for _ in range(RUNS):
            began = time.monotonic()
            answer = json.loads(roosterd.cli("why", subject, "--json").stdout)
            seconds.append(time.monotonic() - began)
        print(
            f"{what}: {answer['reason']}; median {statistics.median(seconds):.2f} s, "
            f"worst {max(seconds):.2f} s; load average {os.getloadavg()[0]:.1f}"
        )


def main():
    with Pool() as pool:
        subjects = fill(pool)
        roosterd = pool.roosterd(start=False)
        machines = len(set(pool.condor("condor_status", "-af", "Machine").stdout.split()))
        jobs = len(pool.condor("condor_q", "-allusers", "-af", "ProcId").stdout.split())
        print(f"{machines} machines, {jobs} jobs")
        measure(roosterd, subjects)
        print("With a paused daemon:")
        roosterd.cli("pause")
        roosterd.start()
        pool.wait_until(lambda: roosterd.status()["planned_at"], 120, "the daemon has planned")
        measure(roosterd, subjects)
        pool.wait_until(lambda: pool.ads("RoosterdActive", "generic"), what="its ad is there")
        [size] = pool.condor(
            "condor_status", "-any", "-af", "size(RoosterdImage)", *OURS
        ).stdout.split()
        print(f"From the daemon's ad, of {int(size):,} bytes:")
        env = pool.token("carol", ["READ"]) | {"ROOSTERD_STATE_DIR": "/nonexistent"}
        measure(pool.roosterd(env=env, start=False), subjects)


if __name__ == "__main__":
    main()
