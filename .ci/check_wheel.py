"""Fails unless a wheel holds exactly the package's files, byte for byte, those behind its three links included."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

command = [
    "git",
    "ls-files",
    "-z",
    "--cached",
    "--others",
    "--exclude-standard",
    "turnlog",
    "actors",
    "events",
    "store",
]
files = filter(Path.is_file, map(Path, subprocess.check_output(command, text=True).split("\0")))
expected = {f"turnlog/{path.as_posix().removeprefix('turnlog/')}": path.read_bytes() for path in files}
with ZipFile(sys.argv[1]) as wheel:
    found = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
if wrong := sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)):
    sys.exit(f"missing from the wheel, extra in it, or different: {', '.join(wrong)}")
print(f"The wheel holds all {len(found)} files.")
