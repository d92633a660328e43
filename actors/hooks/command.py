"""Running a command hook, and telling one that never got to answer from one that did."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from string import Template

from turnlog.actors.hooks.answers import Ran
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.processes import Capture
from turnlog.actors.processes.recorded import run_recorded
from turnlog.actors.worker import Job
from turnlog.events.content import Json, encode

OUTPUT_BYTES_MAX = 16 << 20  # an answer may carry a whole file; one that is cut cannot be read, and so fails
_CANNOT_START = (126, 127)
_FILE_IS_MISSING = re.compile(
    r"can(no|')t open|No such file|Cannot find module|Module not found|Could not open input file", re.IGNORECASE
)
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|(ba|z)?sh|rb|pl|php)$|hooks/")


async def run_command(job: Job, hook: Hook, command: str, payload: Json) -> Ran:
    cwd = project = hook.project_dir or job.resources.policy.cwd
    env = job.resources.environment(job.state) | {"CLAUDE_PROJECT_DIR": project}
    if hook.args is None:
        argv = ["/bin/sh", "-c", command]
    else:
        argv = [word.replace("${CLAUDE_PROJECT_DIR}", project) for word in (command, *hook.args)]
    try:
        streams, stdin = (Capture(OUTPUT_BYTES_MAX), Capture(OUTPUT_BYTES_MAX)), encode(payload) + b"\n"
        exit = await run_recorded(job, argv, cwd, env, *streams, timeout_s=hook.timeout_s, stdin=stdin)
    except (OSError, ValueError) as error:
        return Ran(failure=f"could not start ({error})")
    code, stdout, stderr = exit.code, exit.stdout.text().removeprefix("\ufeff"), exit.stderr.text()
    if code is None or code < 0:
        how = f"timed out after {hook.timeout_s:g} s" if code is None else f"was ended by signal {-code}"
        return Ran(None, stdout, stderr, failure=how)
    if code in _CANNOT_START:
        return Ran(code, stdout, stderr, failure="could not start")
    if code and (script := _missing_script(_words(command, env) if hook.args is None else argv, cwd, stderr)):
        return Ran(code, stdout, stderr, failure=f"could not find its script {script}")
    return Ran(code, stdout, stderr)


def _words(command: str, env: Mapping[str, str]) -> list[str]:
    try:
        return [os.path.expanduser(Template(word).safe_substitute(env)) for word in shlex.split(command)]
    except ValueError:
        return []


def _missing_script(words: Sequence[str], cwd: str, stderr: str) -> str:
    """The script that an interpreter could not find. Python exits with 2 for this, which would pass for a denial."""
    complaints = [line for line in stderr[:4096].splitlines() if _FILE_IS_MISSING.search(line)]
    for word in filter(_SCRIPT.search, words):
        if any(os.path.basename(word) in line for line in complaints) and not os.path.exists(os.path.join(cwd, word)):
            return word
    return ""
