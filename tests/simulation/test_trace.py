"""Logs of past jobs, in each format."""

import gzip
import json
from datetime import datetime

import pytest

from roosterd.core.planner.forecast.past_job import LeftOut, PastJob
from roosterd.errors import ConfigError
from roosterd.simulation import trace

USUAL_MEMORY = "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)"
JOB = PastJob(1000, 60, "ann", "/bin/my fit", 2, 300)
AD = {"QDate": 1000, "RemoteWallClockTime": 60.0, "Owner": "ann", "Cmd": "/bin/my fit"}
AD |= {"RequestCpus": 2, "ImageSize": 307200}
LONG = "".join(f"{name} = {json.dumps(value)}\n" for name, value in AD.items())
LONG += f"RequestMemory = {USUAL_MEMORY}\n"
JSON = {"Nested": {"a": 1}, **AD, "RequestMemory": f"/Expr({USUAL_MEMORY})/"}


def swf(at, seconds, cpus, user=1, program=1, used=-1, asked_cpus=-1, asked=-1, status=-1):
    size = f"{cpus} -1 {used} {asked_cpus} -1 {asked}"
    return f"1 {at} -1 {seconds} {size} {status} {user} 1 {program} -1 -1 -1 -1\n"


def long_form(**attrs):
    return "".join(f"{name} = {value}\n" for name, value in attrs.items())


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
    assert [job[:7] for job in found.jobs] == [
        (0, 60, "user7", "program9", 16, 128, 0),
        (9, 5.5, "user1", "program1", 3, 128, 0),
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG}\n{LONG}",
        LONG * 2,
        LONG + "".join(reversed(LONG.replace("QDate", "qdate").splitlines(keepends=True))),
        f"==> history.1.0 <==\n{LONG}==> history.2.0 <==\n{LONG}",
        json.dumps([JSON | {"RequestCpus": "2"}] * 2),
        f"{LONG}*** Offset = 0 ClusterId = 1\n{LONG.replace('QDate', 'QDATE')}*** x\n",
        json.dumps([JSON] * 2, indent=2),
        json.dumps([JSON] * 2),
        f"[\n{json.dumps(JSON, indent=2)}\n,\n{json.dumps(JSON, indent=2)}\n]\n",
        f"{json.dumps(JSON)}\n" * 2,
    ],
)
def test_whole_ads_from_condor_history_are_read(tmp_path, text):
    assert read(tmp_path, text).jobs == [JOB] * 2


def test_condor_historys_plain_table_is_read(tmp_path):
    table = """ ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD
      12.0   ann             1/1  00:00   1+01:02:03 C   1/2  01:03 /bin/fit -n 3
      11.0   bob             1/1  00:00   0+00:00:00 X         ???  /bin/x
    """
    new_year = datetime(datetime.now().year, 1, 1).timestamp()
    assert [(*job[:4], job.left_out) for job in read(tmp_path, table).jobs] == [
        (new_year, 90123, "ann", "/bin/fit", None),
        (new_year, 0, "bob", "/bin/x", LeftOut.NO_TIME),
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
        ("QDate,RemoteWallClockTime,RequestMemory\n1,2,2GB\n", "log:2: the requestmemory of"),
        ("QDate;RemoteWallClockTime\n1;1,024\n", "no ClassAd value: '1,024'"),
        ("QDate,RemoteWallClockTime,qdate\n1,2,3\n", "log:1: the header has QDate twice"),
        (long_form(QDate=1700000000000), "no QDate that is a time in Unix seconds"),
        (long_form(ClusterId=1, QDate=1) + long_form(ClusterId=2), "log:3: the job that begins"),
        (
            LONG
            + "RequestDisk = A0\n"
            + "".join(f"A{n} = A{n + 1} + A{n + 1}\n" for n in range(60)),
            "refer to each other too often",
        ),
        (swf(0, 1, 1).strip() + swf(0, 1, 1), "log:1: has 35 fields"),
        (swf(0, 1, 1, asked="4G"), "log:1: field 10, '4G', is not a number"),
        ("; UnixStartTime: 9\n; UnixStartTime: 5\n", "log:2: begins a log that is older"),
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


@pytest.mark.parametrize(
    ("fields", "memory"),
    [
        ({"asked": 1 << 20, "used": 1024}, 4096),
        ({"used": 1 << 19}, 2048),
        ({"asked": 1 << 20, "asked_cpus": 3}, 3072),
        ({"asked": 0, "used": 0}, 128),
    ],
)
def test_swf_memory_is_in_kb_for_each_processor(tmp_path, fields, memory):
    [job] = read(tmp_path, swf(0, 60, 4, **fields)).jobs
    assert (job.cpus, job.memory) == (4, memory)
    assert bool(job.assumptions) == (not fields.get("asked"))


@pytest.mark.parametrize("summary", ["", swf(7, 60, 1, status=1)])
def test_an_interrupted_swf_job_counts_once(tmp_path, summary):
    found = read(tmp_path, summary + swf(7, 20, 1, status=2) + swf(-1, 40, 1, status=3))
    assert [job[:2] for job in found.jobs] == [(7, 60)]
    assert "further parts of a job" in found.notes[0]


def test_joined_swf_logs_keep_their_own_start_times(tmp_path):
    logs = (f"; UnixStartTime: {start}\n{swf(5, 1, 1)}" for start in (1000, 3000))
    assert [job.submitted for job in read(tmp_path, "".join(logs)).jobs] == [5, 2005]


@pytest.mark.parametrize(
    "text",
    [
        "Owner QDate RemoteWallClockTime RequestCpus RequestMemory RequestGpus\n"
        "ann   1000  60.0  2  300  undefined\n",
        "Owner, QDate, RemoteWallClockTime, RequestCpus, RequestMemory\nann, 1000, 60.0  , 2 , 300",
        "Our jobs;;\n\nrequest_memory;Request CPUs;OWNER;qdate;RemoteWallClockTime\n;;;;\n"
        '300;2;"ann";1000;60\n',
        "sep=;\nOwner;QDate;RemoteWallClockTime;RequestCpus;RequestMemory\n"
        "ann;1000;60,0;2;300\nTotal;1000;60,0;2;300\n",
        "RequestGPUs\tOwner\tQDate\tRemoteWallClockTime\tRequestCpus\tRequestMemory\n"
        "\tann\t1000\t60\t2\t300\n",
    ],
)
def test_columns_are_read_with_any_separator(tmp_path, text):
    assert read(tmp_path, text).jobs == [JOB._replace(cmd="job")]


@pytest.mark.parametrize(
    ("attrs", "size", "assumed"),
    [
        ({"RequestMemory": "ifThenElse(NumJobStarts > 1, MY.Base * 2, Base)"}, (1, 1400, 0), []),
        (
            {"RequestMemory": USUAL_MEMORY, "MemoryUsage": "(ResidentSetSize + 1023) / 1024"},
            (1, 2000, 0),
            [],
        ),
        ({"RequestCpus": 1.5, "RequestGPUs": 0.5}, (2, 64, 1), []),
        (
            {"RequestCpus": "TARGET.TotalCpus", "CpusProvisioned": 16},
            (16, 64, 0),
            [("RequestCpus", "their CpusProvisioned")],
        ),
        ({"RequestMemory": '"2 GB"'}, (1, 128, 0), [("RequestMemory", "128 MB")]),
        ({"RequestGPUs": "Wanted"}, (1, 64, 0), [("RequestGPUs", "0 GPUs")]),
    ],
)
def test_a_request_is_evaluated_or_else_its_substitute_is_named(tmp_path, attrs, size, assumed):
    usual = {"QDate": 1, "RemoteWallClockTime": 1, "RequestCpus": 1, "RequestMemory": 64}
    others = {"NumJobStarts": 2, "Base": 700, "ResidentSetSize": 2048000, "Cmd": r'"C:\a\"'}
    [job] = read(tmp_path, long_form(**usual | others | attrs)).jobs
    assert (job.cpus, job.memory, job.gpus) == size
    assert list(job.assumptions) == assumed


def test_sorted_per_job_files_are_parted_where_the_order_breaks(tmp_path):
    usual = {f"Attribute{n:02}": n for n in range(30)} | {"QDate": 1, "RemoteWallClockTime": 1}
    ordinary = long_form(**usual, RequestMemory=100)
    own_first = long_form(Amount=900, **usual, RequestMemory="Amount")
    found = read(tmp_path, ordinary + own_first * 2 + ordinary)
    assert ([job.memory for job in found.jobs], found.notes) == ([100, 900, 900, 100], [])


@pytest.mark.parametrize(
    ("text", "run_times", "note"),
    [
        (f"{LONG}RequestGPUs = 1\n{LONG}", [60, 60], "whose RequestGPUs may be the next job's"),
        (f"{LONG}RemoteWallClockTime = 90\n***\n", [90], "repeat an attribute get the last: 1,"),
        (
            "".join(long_form(GlobalJobId='"a#1"', QDate=1, RemoteWallClockTime=n) for n in (9, 5)),
            [9],
            "one GlobalJobId are left out: 1, first on line 4.",
        ),
        (f"1 2 x 4\n{swf(0, 60, 1)}", [60], "taken for a title: 1, first on line 1."),
        ("QDate RemoteWallClockTime GPUs\n1 2 3\n", [2], "does not read (GPUs)"),
    ],
)
def test_what_may_be_misread_is_counted(tmp_path, text, run_times, note):
    found = read(tmp_path, text)
    assert [job.seconds for job in found.jobs] == run_times
    [said] = found.notes
    assert note in said
