import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from roosterd.process import MAX_OUTPUT, Finished, collect, run, start
from tests.devices import descriptors, wait_until


def script(text, *args, stdin=b"", timeout=60, **options):
    return run(["sh", "-c", text, "sh", *args], stdin=stdin, timeout=timeout, **options)


def is_gone(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def pid_in(path):
    wait_until(lambda: path.exists() and path.read_text())
    return path.read_text()


async def test_a_program_gets_its_input_and_its_arguments_as_text():
    finished = await script('cat; echo "$1" >&2; exit 3', "$(id); *", stdin=b"ad\n")
    assert finished == Finished(3, "ad\n$(id); *\n", timed_out=False)


async def test_a_program_may_ignore_a_large_input():
    assert (await script("true", stdin=bytes(5_000_000))).status == 0


async def test_a_missing_program_raises_and_leaks_nothing():
    before = descriptors()
    with pytest.raises(FileNotFoundError):
        await run(["/no/such/program"], stdin=b"", timeout=60)
    assert descriptors() <= before


async def test_what_is_meant_for_the_daemon_is_not_passed_on(monkeypatch):
    private = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "CREDENTIALS_DIRECTORY", "ROOSTERD_X"]
    for name in [*private, "CONDOR_INHERIT", "CONDOR_PRIVATE_INHERIT"]:
        monkeypatch.setenv(name, "probe-private")
    monkeypatch.setenv("SITE", "probe-site")
    finished = await script("env | grep =probe- | sort", env={"ADDED": "probe-added"})
    assert finished.output.split() == ["ADDED=probe-added", "SITE=probe-site"]


async def test_only_the_end_of_a_flood_is_kept():
    finished = await script("head -c 1000000 /dev/zero; echo end")
    assert len(finished.output) == MAX_OUTPUT and finished.output.endswith("end\n")


async def test_work_in_the_background_may_finish(tmp_path):
    await script('(sleep 0.2; touch "$1") >/dev/null 2>&1 &', tmp_path / "done")
    assert (tmp_path / "done").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("rest", "status"), [("wait", None), ("yes", None), ("exit 0", 0)])
async def test_nothing_survives_the_deadline(tmp_path, rest, status):
    text = f'trap "" TERM; sleep 600 & echo $! > "$1"; {rest}'
    finished = await script(text, tmp_path / "pid", timeout=1.5)
    assert (finished.status, finished.timed_out) == (status, status is None)
    wait_until(lambda: is_gone(pid_in(tmp_path / "pid")))


async def test_nothing_survives_a_cancellation(tmp_path):
    task = asyncio.create_task(script('sleep 600 & echo $! > "$1"; wait', tmp_path / "pid"))
    pid = await asyncio.to_thread(pid_in, tmp_path / "pid")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    wait_until(lambda: is_gone(pid), limit=20)


def test_nothing_survives_a_kill_of_the_daemon(tmp_path):
    argv = ["sh", "-c", f"sleep 600 & echo $! > {tmp_path}/pid; wait"]
    call = f"asyncio.run(roosterd.process.run({argv}, stdin=b'', timeout=600))"
    with subprocess.Popen([sys.executable, "-c", f"import asyncio, roosterd.process; {call}"]) as d:
        try:
            pid = pid_in(tmp_path / "pid")
        finally:
            d.kill()
    wait_until(lambda: is_gone(pid))


def test_collecting_gives_the_whole_output_and_the_errors_apart():
    with start(["sh", "-c", "head -c 1000000 /dev/zero; echo bad >&2; exit 3"]) as child:
        finished = collect(child, 60)
    assert finished == Finished(3, "\0" * 1_000_000, timed_out=False, errors="bad\n")


def test_a_started_program_works_meanwhile_and_nothing_survives_the_block(tmp_path):
    with start(["sh", "-c", f"sleep 600 & echo $! > {tmp_path}/pid; wait"]) as child:
        pid = pid_in(tmp_path / "pid")
        assert collect(child, 0.05).timed_out
    wait_until(lambda: is_gone(pid))


def test_a_started_program_gets_the_settings_but_cannot_speak_for_the_daemon(monkeypatch):
    for name in ("NOTIFY_SOCKET", "CONDOR_INHERIT", "CREDENTIALS_DIRECTORY"):
        monkeypatch.setenv(name, "probe")
    with start(["sh", "-c", "env | grep =probe$"]) as child:
        assert collect(child, 60).output == "CREDENTIALS_DIRECTORY=probe\n"


@pytest.mark.parametrize(
    ("status", "words"),
    [(None, "was killed at limit"), (-9, "died of signal 9"), (3, "exited with status 3")],
)
def test_the_ending_is_put_in_words(status, words):
    assert Finished(status, "", timed_out=status is None).ending("limit") == words
