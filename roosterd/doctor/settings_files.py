"""Reports on the settings, and on the files and programs that they name."""

from collections.abc import Iterator
from pathlib import Path

from roosterd.doctor import as_the_service
from roosterd.doctor.finding import Finding, Level
from roosterd.errors import MAX_PROBLEMS, RequestError


def check(path: Path | None, file: Path | None, secrets_error: str) -> Iterator[Finding]:
    """`file` is what `path` led to, and `secrets_error` says why the caller lacks the secrets."""
    try:
        service = as_the_service.check(path)
    except RequestError as error:
        service = None
        yield _finding(Level.WARNING, f"The service's rights to its files are unknown: {error}")
    if service:
        yield from (_finding(Level.ERROR, each) for each in service.problems[:MAX_PROBLEMS])
        yield from (_finding(Level.WARNING, each) for each in service.warnings)

    if secrets_error and service and not service.problems:
        message = "No BMC or plug is tried, since a secret is only among the service's credentials."
        fix = "To try them, put a link to it beside the settings, under the name that they give."
        yield Finding("settings", Level.WARNING, message, fix)
    elif secrets_error:
        message = f"No BMC or plug is tried: {'; '.join(secrets_error.splitlines())}."
        yield Finding("settings", Level.ERROR, message, "Correct that, or use sudo.")
    elif not (service and service.problems):
        yield Finding("settings", Level.OK, f"{file or 'No file'}: the settings are valid.")


def _finding(level: Level, problem: str) -> Finding:
    """Splits a problem into its cause and its remedy."""
    cause, _, remedy = problem.partition("; ")
    fix = f"{remedy[0].upper()}{remedy[1:]}." if remedy else "Correct that."
    return Finding("service_files", level, f"{cause}.", fix)
