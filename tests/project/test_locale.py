import os
import subprocess
import sys

import pytest

from turnlog.testing import call


@pytest.mark.processes
def test_prompts_paths_and_arguments_survive_the_c_locale(project, tmp_path):
    folder = project.write("größe/日本.txt", "語").parent
    project.write(".claude/commands/prüf.md", "Prüfe $0")
    project.api.add(call("Read", file_path="日本.txt"), "Fertig ✓")
    env = os.environ | project.api.env | {"LC_ALL": "C", "PYTHONUTF8": "0", "TURNLOG_STORE": str(tmp_path / "own")}
    argv = [sys.executable, "-m", "turnlog", "-p", "/prüf naïve"]
    done = subprocess.run(argv, cwd=folder, env=env, input=b"", capture_output=True, timeout=60)
    assert done.stdout.decode() == "Fertig ✓\n", done.stderr
    first, second = project.api.requests
    assert "Prüfe naïve" in first.text and "語" in second.text
