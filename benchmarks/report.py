"""The benchmark's table and chart."""

import os
import re
from pathlib import Path

import jax
import torch

HEADER = (
    "| work | peer | peer ms | compiled ms | floor ms | ours ms | user's spec ms | × peer "
    "| × compiled | peak MB, peer / ours |\n" + "|---" * 10 + "|"
)


def machine(device):
    if device == "gpu":
        name = torch.cuda.get_device_name()
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = f"{model[1] if model else 'CPU'}, {os.cpu_count()} cores"
    return f"{name}; torch {torch.__version__}, JAX {jax.__version__}"


def row(result):
    def figure(value, factor=1.0):
        return "–" if value is None else f"{float(f'{value * factor:.3g}'):g}"

    times = [result["seconds"].get(key) for key in ("peer", "compiled", "floor", "ours", "user")]
    peaks = [result["peak_bytes"].get(column) for column in ("peer", "ours")]
    cells = [
        result["work"],
        result["peer"],
        *(figure(time, 1e3) for time in times),
        *(figure(result["ratio"].get(column)) for column in ("peer", "compiled")),
        " / ".join("–" if peak is None else f"{peak / 1e6:.0f}" for peak in peaks),
    ]
    return "| " + " | ".join(cells) + " |"


def plot(results, title, path):
    from matplotlib.figure import Figure

    results = [result for result in results if "peer" in result["ratio"]]
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{result['work']} ({result['peer']})" for result in results]
    bars = axes.barh(labels, [result["ratio"]["peer"] for result in results], color="#3b6ea5")
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.01)
    axes.set(xlabel="times as fast as the peer, loss and gradients")
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=110)
