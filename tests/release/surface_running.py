"""Collects public names from the running program, where no pool is needed."""

import json
import re
import subprocess
import sys
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.peer_helpers import free_port
from tests.release.surface import PROJECT, fields
from tests.store.released_databases import restore

PROGRAM = (sys.executable, "-m", "roosterd")
ENVIRONMENT = {"CONDOR_CONFIG": "/dev/null", "LANG": "C.UTF-8", "PYTHONPATH": str(PROJECT)}
PATIENCE = 90


def run(home, *words, env=None, program=PROGRAM):
    env = ENVIRONMENT | {"ROOSTERD_CONFIG": str(home / "roosterd.toml")} | (env or {})
    return subprocess.run(
        [*program, *words], cwd=home, env=env, capture_output=True, text=True, timeout=PATIENCE
    )


def report(home, *words, **options):
    done = run(home, *words, "--json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def configure(home, text=""):
    (home / "roosterd.toml").write_text(f'state_dir = "state"\n{text}')


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out before {what}"
        time.sleep(0.1)
    return result


_KNOBS = {
    "ROOSTER_INTERVAL": "7",
    "ROOSTER_MAX_UNHIBERNATE": "7",
    "ROOSTER_UNHIBERNATE": "Offline",
    "ROOSTER_UNHIBERNATE_RANK": "Cpus",
    "ROOSTER_WAKEUP_CMD": '"/bin/true"',
}


def settings(home):
    """Returns each key as `config show` has it, and the variable and the knob that set it."""
    configure(home)
    rows = report(home, "config", "show")["settings"]
    names = {f"{row['key']} = {row['value']}" for row in rows if row["source"] == "default"}
    variables = {f"ROOSTERD_{row['key'].upper().replace('.', '_')}": row["value"] for row in rows}
    for env in (variables, {f"_CONDOR_{knob}": value for knob, value in _KNOBS.items()}):
        rows = report(home, "config", "show", env=env)["settings"]
        names |= {f"{r['key']} from {r['source']}" for r in rows if r["source"].isupper()}
    return names


_COLUMNS = {
    "name": "fqdn host hosts hostname hostnames machine machines machine_name node nodes "
    "node_name server server_name computer computer_name name",
    "mac": "mac mac_addr mac_address hw hw_addr hardware_address ether ethernet physical_address",
    "bmc": "bmc ipmi idrac drac ilo redfish oob bmc_ip bmc_host bmc_hostname bmc_name bmc_addr "
    "bmc_address bmc_ip_address bmc_url",
    "group": "group group_name host_group node_group",
    "plug": "plug plug_name smart_plug",
}


def inventory(home):
    """Returns the spellings of an inventory's columns, each tried in a file of its own."""
    spellings = [(column, word) for column, words in _COLUMNS.items() for word in words.split()]
    wanted = {}
    for number, (column, word) in enumerate(spellings):
        name = f"n{number}"
        cells = {"name": name, "mac": f"02:00:00:00:00:{number:02x}", "group": "rack"}
        cell = cells.get(column, f"{name}-{column}")
        table = f"{word},rack\n{name},1\n" if column == "name" else f"name,{word}\n{name},{cell}\n"
        (home / f"{name}.csv").write_text(table)
        wanted[name] = column, word, cell
    files = json.dumps([f"{name}.csv" for name in wanted])
    configure(home, f'inventory = {files}\n[[group]]\nname = "rack"\n')
    shown = report(home, "inventory")
    names = fields("inventory", shown)
    for machine in shown["machines"]:
        column, word, cell = wanted[machine["name"]]
        if str(machine.get(column)).lower() == cell:
            names.add(f"column {column}: {word}")
    return names


_SCENARIO = """
duration = "5h"
[settings]
wake.timeout = "5m"
wake.backoff = "2m"
wake.max_failures = 2
breaker.failures = 3
[[machines]]
names = "a[1-4]"
boot = "1m"
hibernate_after = "5m"
dead = "a1"
[[machines]]
names = "b[1-8]"
gpus = 1
dead = "b[1-8]"
attributes = { Doomed = "true" }
[[jobs]]
count = 4
run_time = "10m"
every = "40m"
until = "2h"
requirements = "Doomed =!= true"
[[jobs]]
count = 8
run_time = "10m"
at = "3h"
gpus = 1
"""
# A simulation prints no events, so this program saves them as the database closes.
_KEEPING_EVENTS = """
import json, pathlib, runpy, sqlite3
from roosterd.store.database import UnsavedStore

del UnsavedStore.commit

class Connection(sqlite3.Connection):
    def close(self):
        query = "SELECT kind, reason, json_extract(record, '$.detail') FROM events"
        if rows := self.execute(query).fetchall():
            pathlib.Path("events.json").write_text(json.dumps(rows))
        super().close()

connect = sqlite3.connect
sqlite3.connect = lambda *args, **options: connect(*args, **options, factory=Connection)
runpy.run_module("roosterd", run_name="__main__")
"""


def simulation(home):
    configure(home)
    (home / "scenario.toml").write_text(_SCENARIO)
    program = (sys.executable, "-c", _KEEPING_EVENTS)
    names = fields("simulate", report(home, "simulate", "scenario.toml", program=program))
    names |= fields("simulate --compare", report(home, "simulate", "scenario.toml", "--compare"))
    for kind, reason, detail in json.loads((home / "events.json").read_text()):
        names |= event_names(kind, reason, json.loads(detail))
    return names


def event_names(kind, reason, detail):
    return {f"event {kind}: reason {reason!r}"} | fields(f"event {kind}: detail", detail)


_READING_COMMANDS = ("status", "status --names", "report --since all", "config show")


def stored(home):
    """Returns the fields that only a pool with a long past has, from a released database."""
    configure(home, "wake.watts = 100\n")
    (home / "state").mkdir()
    restore(home / "state", "1.1.0/pool")
    names = set()
    for words in _READING_COMMANDS:
        names |= fields(words, report(home, *words.split()))
    names |= fields("timeline", report(home, "timeline", "--since", "2025-01-01T00:00"))
    table = run(home, "report", "--since", "all", "--csv").stdout
    return names | {f"report --csv: {column}" for column in table.partition("\n")[0].split(",")}


_DAEMON = """
metrics.listen = "127.0.0.1:{port}"
mqtt = {{ host = "127.0.0.1", port = {broker} }}
events.mqtt = true
[[group]]
name = "rack"
hosts = "n[1-3]"
watts = 100
methods = ["command"]
command = ["/bin/sh", "-c", "env > {home}/command"]
"""
_ORDERS = (
    "drain n2 --reason fan --deadline 1h --dry-run --json",
    "drain n2 --reason fan --deadline 1h --json",
    "pause --json",
    "config set rooster.max_booting 3",
    "config unset rooster.max_booting",
    "reload",
    "resume --json",
    "sleep n2 --json",
    "cap 5kW --for 1h --json",
    "cap --cancel --json",
    "release n2 --json",
    "release n2 --forget --json",
    "wake n1 --no-wait --json",
)


def order_names(words, done):
    """Returns an order's exit status, and the fields and results that it printed."""
    names = {f"exit {done.returncode}: {words}"}
    if "--json" in words:
        assert done.stdout, done.stderr
        printed = json.loads(done.stdout)
        results = (printed.get("result"), *printed.get("results", {}).values())
        names |= fields(words, printed)
        names |= {f"{words} gives {result}" for result in results if result}
    return names


def daemon(home, broker, heard):
    """Runs a daemon with no pool. `heard` fills with the topics and payloads of the broker."""
    port, names = free_port(), set()
    configure(home, _DAEMON.format(port=port, broker=broker, home=home))
    with (home / "log").open("w") as log:
        command = [*PROGRAM, "run", "--config", "roosterd.toml"]
        process = subprocess.Popen(command, cwd=home, env=ENVIRONMENT, stderr=log)
    try:
        until(lambda: '"started"' in (home / "log").read_text() or process.poll(), "it starts")
        assert process.poll() is None, (home / "log").read_text()
        until(lambda: heard, "it reaches the broker")
        for words in _ORDERS:
            names |= order_names(words, run(home, *words.split()))
        until(lambda: variables(home / "command"), "the wake command runs")
        until(lambda: "waking" in dict(heard).values(), "the broker hears of the wake")
        until(lambda: report(home, "status")["troubles"], "it misses the collector")
        names |= _metrics(port) | _commands(home) | _reloaded(home)
    finally:
        process.terminate()
        status = process.wait(PATIENCE)
    names.add(f"exit {status}: run, after SIGTERM")
    names.add(f"exit {run(home, 'status').returncode}: status, with no daemon")
    names |= fields("status, with no daemon", report(home, "status"))
    names |= {f"wake command: {name}" for name in variables(home / "command")}
    until(lambda: "offline" in dict(heard).values(), "the daemon takes its leave")
    for topic, payload in heard:
        if "/events/" in topic:
            event = json.loads(payload)
            names |= {f"mqtt {topic}"} | fields("mqtt event", event)
            names |= event_names(event.get("kind"), event.get("reason"), event.get("detail"))
        elif topic.endswith("/status") or payload == "waking":  # Brief states are skipped.
            names.add(f"mqtt {topic} {payload}")
    for line in (home / "log").read_text().splitlines():
        if line.startswith("{"):
            names |= fields(f"log {json.loads(line)['event']}", json.loads(line))
    return names


def variables(file):
    return re.findall(r"(?m)^(ROOSTER\w+)=", file.read_text()) if file.exists() else []


def _metrics(port):
    opener, names = urllib.request.build_opener(urllib.request.ProxyHandler({})), set()
    for path in ("/healthz", "/metrics"):
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as page:
            names.add(f"http {path} {page.status}")
            text = page.read().decode()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = sorted(sample.labels.items())
            names.add(f"metric {sample.name} {family.type} ({', '.join(k for k, _ in labels)})")
            names |= {f"metric {sample.name} {k}={v}" for k, v in labels if k != "version"}
    return names


_HOST = """
[[host]]
name = "n3"
mac = "02:00:00:00:00:03"
device_timeout = 7
wol_broadcast = "127.0.0.1"
wol_source = "127.0.0.1"
wol_port = 7
bmc = "127.0.0.1"
bmc_user = "admin"
redfish_system = "one"
redfish_verify = false
plug = "plug3"
plug_preset = "zigbee2mqtt"
command = ["true"]
status_command = ["true"]
shutdown_command = ["true"]
cut_command = ["true"]
"""


def _reloaded(home):
    """Returns the keys under which a reload tells of changes to a machine."""
    with (home / "roosterd.toml").open("a") as file:
        file.write(_HOST)
    lines = run(home, "reload").stdout.splitlines()
    return {f"reload changes {line.partition(':')[0]}" for line in lines if " -> " in line}


def _commands(home):
    names = set()
    run(home, "config", "set", "rooster.max_booting", "3")
    for words in ("status", "config show", "config check", "why n1", "why n3", "timeline"):
        done = run(home, *words.split(), "--json")
        names.add(f"exit {done.returncode}: {words}")
        names |= fields(words, json.loads(done.stdout or "{}"))
    for words in ("status nobody", "status --no-such-flag", "sleep n1", "plan", "config set a b"):
        names.add(f"exit {run(home, *words.split()).returncode}: {words}")
    done = run(home, "config", "check", "--json", env={"ROOSTERD_WAKE_TIMEOUT": "soon"})
    names.add(f"exit {done.returncode}: config check, with a mistake")
    return names | fields("config check, with a mistake", json.loads(done.stdout))
