import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def python(tmp_path):
    """Starts Python in a scratch folder, with this checkout on its path."""

    def start(*arguments, wait=True, **environment):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg", **environment}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        if not wait:
            return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)
        done = subprocess.run(command, cwd=tmp_path, env=environment, timeout=600, **pipes)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return start
