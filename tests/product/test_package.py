"""What a newcomer installs, and the first thing that they run."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from convloom.api.demo import run_demo
from convloom.errors import ConvloomError

ROOT = Path(__file__).parents[2]
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnxruntime"]))
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("used the network"))
import convloom
from convloom.cli.app import main
assert convloom.__file__.startswith(sys.argv.pop(1))
main()
"""


def test_the_demo_runs_from_a_wheel_with_no_extras_tools_or_network(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        shipped = set(wheel.namelist())
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= shipped

    environment = {**os.environ, "PYTHONPATH": str(site), "PATH": "", "COLUMNS": "200"}
    command = [sys.executable, "-c", WITHOUT_EXTRAS, site, "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("1,000 of 1,000 digits") == 1
    assert done.stdout.count("not run") == 3
    assert "pip install onnxruntime" in done.stdout
    assert (tmp_path / "convloom-demo" / "lenet.html").is_file()


def test_every_target_of_the_demo_agrees(tmp_path, tool):
    tool("verilator", "verilator")
    result = run_demo(tmp_path)
    assert [check.mismatches for check in result.checks] == [0, 0, 0, 0]
    assert result.int8_accuracy > 0.96
    with pytest.raises(ConvloomError, match="is not an empty folder"):
        run_demo(tmp_path)


def test_help_imports_nothing_heavy():
    script = "import sys, convloom.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "onnx", "llvmlite", "matplotlib", "torch"} & set(loaded)
