"""The parity suite, the kernel tests and the benchmarks on a GPU, in ten minutes and one report.

Each part is stopped at its deadline, and the report keeps what it had printed by then.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = ["tests/primitives/triton", "tests/engine/test_gpu.py", "tests/losses/test_parity.py"]
TESTS_END, BENCHMARKS_END = 300, 580
"""Seconds from the start. The benchmarks get what the tests leave."""


def run(arguments, seconds, environment):
    """The verdict and the output of one Python command."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-u", "-m", *arguments]
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            verdict = f"STOPPED after {seconds:.0f} s"
            os.killpg(process.pid, signal.SIGINT)  # pytest then prints its failures so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return verdict, output.read().strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    report, start = parser.parse_args().report, time.monotonic()
    workers = ["--numprocesses=auto", "--maxprocesses=14"] * bool(importlib.util.find_spec("xdist"))
    parts = [
        (
            "Parity and kernels",
            ["pytest", "-q", "--tb=short", "-rf", "-m", "gpu", *workers, *TESTS],
            TESTS_END,
        ),
        ("Benchmarks", ["benchmarks", "--device=gpu", "--rounds=5"], BENCHMARKS_END),
    ]
    environment = os.environ | {"DUALLOSS_REQUIRE_GPU": "1"}
    report.parent.mkdir(parents=True, exist_ok=True)
    text, verdicts = "# dualloss on a GPU\n", []
    for title, arguments, deadline in parts:
        verdict, output = run(arguments, deadline - (time.monotonic() - start), environment)
        verdicts.append(verdict)
        print(f"{title}: {verdict}", flush=True)
        text += f"\n## {title}: {verdict}\n\n````\n{output}\n````\n"
        report.write_text(text, encoding="utf-8")
    print(f"Wrote {report}")
    sys.exit(set(verdicts) != {"passed"})


if __name__ == "__main__":
    main()
