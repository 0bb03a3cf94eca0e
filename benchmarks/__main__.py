"""Times loss and gradients beside the peer: `python -m benchmarks [NAME ...]`."""

import argparse
import json
import os
import sys
import traceback
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import jax
import torch

import dualloss
from benchmarks import jax_works, report, torch_works  # noqa: F401  (they register their works)
from benchmarks.harness import DEVICES, WORKS, measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKS)}; unset, all")
    parser.add_argument("--device", choices=["cpu", "gpu"], default=None)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--json", type=Path, help="save the measurements here")
    parser.add_argument("--plot", type=Path, help="save a chart of the ratios here")
    options = parser.parse_args()
    dualloss.fusion("always")  # the steady state; `whole_run` times the way there
    device = options.device or ("gpu" if torch.cuda.is_available() else "cpu")
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    available = [name for name in WORKS if device in DEVICES[name]]
    for name in set(options.names) - set(available):
        parser.error(f"{name} is not one of the works for the {device}: {', '.join(available)}")

    print(report.machine(device), report.HEADER, sep="\n\n", flush=True)
    results, failures = [], []
    for name in options.names or available:
        torch.manual_seed(0)
        try:
            results.append(measure(WORKS[name](device), options.rounds))
            print(report.row(results[-1]), flush=True)
        except ModuleNotFoundError as error:
            print(f"| {name}: skipped, as its peer needs {error.name} |", flush=True)
        except Exception as error:  # time on a GPU is too dear to stop at the first fault
            traceback.print_exc()
            failures.append(name)
            print(f"| {name}: FAILED, {error!r:.200} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.plot:
        report.plot(results, report.machine(device), options.plot)
    sys.exit(bool(failures))


main()
