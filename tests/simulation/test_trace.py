"""Logs of past jobs, in each format, and their replay."""

import gzip
import json
import random
from datetime import datetime

import pytest

from roosterd.core.planner.forecast.past_job import PastJob
from roosterd.errors import ConfigError
from roosterd.simulation import trace
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from tests.simulation.test_commands import roosterd

FARM = '[[machines]]\nnames = "n[1-8]"\ncpus = 4\nboot = "3m"\n[settings.wake]\nwatts = 200\n'
USUAL_MEMORY = "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)"
JOB = PastJob(1000, 60, "ann", "/bin/my fit", 2, 300)
AD = {"QDate": 1000, "RemoteWallClockTime": 60.0, "Owner": "ann", "Cmd": "/bin/my fit"}
AD |= {"RequestCpus": 2, "ImageSize": 307200}
LONG = "".join(f"{name} = {json.dumps(value)}\n" for name, value in AD.items())
LONG += f"RequestMemory = {USUAL_MEMORY}\n"
JSON = {"Nested": {"a": 1}, **AD, "RequestMemory": f"/Expr({USUAL_MEMORY})/"}


def swf(at, seconds, cpus, user=1, program=1):
    return f"1 {at} -1 {seconds} {cpus} -1 -1 -1 -1 -1 -1 {user} 1 {program} -1 -1 -1 -1\n"


def read(tmp_path, content):
    (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
    return trace.read(tmp_path / "log")


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: gzip.compress(text.encode()),
        lambda text: "\ufeffOur jobs\r\n\r\n" + text.replace("\n", "\r\n").replace(" ", "\t"),
        lambda text: text.partition("\n")[2],
    ],
)
def test_swf_is_read_however_it_is_saved(tmp_path, save):
    requested = "2 9 -1 5.5 -1 -1 -1 3 -1 -1 -1 1 1 1 -1 -1 -1 -1 ; a remark\n"
    found = read(tmp_path, save(f"; Version: 2.2\n{swf(0, 60, 16, 7, 9)}\n{requested}"))
    assert found.jobs == [
        (0, 60, "user7", "program9", 16, 128, 0),
        (9, 5.5, "user1", "program1", 3, 128, 0),
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG}\n{LONG}",
        f"{LONG}*** Offset = 0 ClusterId = 1\n{LONG.replace('QDate', 'QDATE')}*** x\n",
        json.dumps([JSON] * 2, indent=2),
        json.dumps([JSON] * 2),
        f"[\n{json.dumps(JSON, indent=2)}\n,\n{json.dumps(JSON, indent=2)}\n]\n",
        f"{json.dumps(JSON)}\n" * 2,
    ],
)
def test_whole_ads_from_condor_history_are_read(tmp_path, text):
    assert read(tmp_path, text).jobs == [JOB] * 2


def test_condor_historys_tables_are_read(tmp_path):
    columns = "Owner QDate RemoteWallClockTime RequestCpus\nann   1000  60.0  undefined\n"
    assert read(tmp_path, columns).jobs == [PastJob(1000, 60, "ann")]
    table = """ ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD
      12.0   ann             1/1  00:00   1+01:02:03 C   1/2  01:03 /bin/fit -n 3
      11.0   bob             1/1  00:00   0+00:00:00 X         ???  /bin/x
    """
    new_year = datetime(datetime.now().year, 1, 1).timestamp()
    assert read(tmp_path, table).jobs == [
        PastJob(new_year, 90123, "ann", "/bin/fit"),
        PastJob(new_year, 0, "bob", "/bin/x"),
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (f"; a log\n{swf(0, 1, 1)}1 2 3\n", "log:3: has 3 fields"),
        (swf(0, 1, 1) + swf(5, "1h", 1), "log:2: field 4, '1h', is not a number"),
        (swf(0, 1, 1) + swf("nan", 1, 1), "log:2: field 2"),
        (swf(-1, 1, 1), "log:1: field 2, the submit time, is negative"),
        (f"{LONG}\nOwner = 1\n", "log:9: the job that begins here has no QDate"),
        (f"{LONG}oops\n", "log:8: is not of the form"),
        ("QDate = 1 +\n", "log:1: the qdate of the job that begins here is no ClassAd value"),
        ('[\n{"QDate": 1,\n', "log:2: the job that begins here is not valid JSON"),
        ("Owner QDate\nann 1\n", "log:1: the header lacks RemoteWallClockTime"),
        ("QDate RemoteWallClockTime\n1 2 3\n", "log:2: has 3 columns"),
        ("", "has no jobs in a known format"),
        (b"\x89PNG\0\xff", "has no jobs in a known format"),
        (gzip.compress(swf(0, 1, 1).encode() * 99, mtime=0)[:-9], "cannot be read"),
        (swf(0, 1, 1) + "x\n" * 500, "the rest was not read"),
    ],
)
def test_a_bad_line_gets_its_number_and_cause(tmp_path, content, said):
    with pytest.raises(ConfigError) as refusal:
        read(tmp_path, content)
    assert said in str(refusal.value)


def test_wide_jobs_are_split_and_what_is_left_out_is_counted(tmp_path):
    pool = SimulatedPool()
    pool.add("n1", cpus=4)
    lines = [swf(5000, 9, 1), swf(900, 60, 10), swf(100, 1, 1), swf(950, 0, 1), swf(700, 1, 1)]
    _, notes = trace.replay(pool, read(tmp_path, "".join(lines)), skip=700, duration=1000)
    pool.clock.run_to(1000)
    sizes = [(job.submitted, job.autocluster.job_class.usage.weight) for job in pool.jobs]
    assert sizes == [(100, 4), (100, 4), (100, 2)]
    assert [note.rpartition(" ")[2] for note in notes[:2]] == ["1.", "3."]
    assert "more cores than any slot has (4) are split: 1 into 3," in notes[2]
    _, notes = trace.replay(pool, trace.Trace([JOB, JOB._replace(cpus=5)]), 0, None)
    assert notes == ["Jobs of the log that fit no machine are left out: 1."]


@pytest.mark.slow
def test_a_replay_is_set_beside_always_on_and_fixed_idle_times(tmp_path):
    rng, farm, log, page = random.Random(1), *(tmp_path / n for n in ("f.toml", "log", "r.html"))
    farm.write_text(FARM)
    jobs = (
        swf(rng.randrange(40_000), rng.choice([30, 900]), rng.choice([1, 16]), n % 3, n % 5)
        for n in range(40)
    )
    log.write_text("".join(jobs))
    quick = json.loads(roosterd("simulate", farm, "--trace", log, "--json", "--html", page).stdout)
    exact = json.loads(roosterd("simulate", farm, "--trace", log, "--json", "--exact").stdout)

    always_on, ten_minutes, *longer = quick["comparison"]
    assert (always_on["boots"], always_on["machine_hours"]) == (0, quick["machine_hours_always_on"])
    assert (
        ten_minutes["wait"] == quick["wait"] and always_on["wait"]["mean"] < quick["wait"]["mean"]
    )
    assert quick["kwh"] < longer[0]["kwh"] < longer[1]["kwh"] < always_on["kwh"]
    assert quick["jobs_finished"] == quick["jobs"]
    for measure in ("boots", "machine_hours"):
        assert quick[measure] == pytest.approx(exact[measure], rel=0.1)
    assert quick["wait"]["mean"] == pytest.approx(exact["wait"]["mean"], rel=0.1)
    assert page.read_text().count("<circle") == 5
    narrow, wide = quick["wait_by_size"]
    assert (narrow["most_cpus"], narrow["jobs"] + wide["jobs"]) == (1, quick["jobs"])
    assert max(narrow["longest"], wide["longest"]) == quick["wait"]["longest"]
    assert "Waiting by job size" in page.read_text()
    printed = roosterd("simulate", farm, "--trace", log).stdout
    assert "this saves" in printed
    assert "always on: longest" in printed.lower()
