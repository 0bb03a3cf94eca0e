"""Whole training runs with default settings, compiling included: `python -m benchmarks.whole_run`.

Each run is a process of its own. "cold" starts with an empty compiler cache, and "warm" with what
the cold run left.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

BATCH, WIDTH, CLASSES = 50, 64, 10
SMALL = ["CrossEntropy", "BCE", "MSE", "ArcFace"]
LARGE = ["CrossEntropy-50M", "BCE-50M", "MSE-50M"]
IMAGES = ["SSIM", "MSSSIM", "SSIM-varying", "MSSSIM-varying"]
MILESTONES = (1_000, 10_000, 100_000)


def loss_for(name, ours):
    import torch

    import dualloss

    if ours:
        head = {"embedding_dim": WIDTH, "n_classes": CLASSES} if name == "ArcFace" else {}
        return dualloss.torch.Loss(getattr(dualloss, name)(**head))
    if name == "ArcFace":
        from pytorch_metric_learning.losses import ArcFaceLoss

        return ArcFaceLoss(CLASSES, WIDTH)
    if "SSIM" in name:
        import pytorch_msssim

        return getattr(pytorch_msssim, name.replace("MSS", "MS_S"))(data_range=1)
    return getattr(torch.nn, {"BCE": "BCEWithLogitsLoss"}.get(name, f"{name}Loss"))()


def training_step(work, ours):
    """A function from a step's number to that step."""
    import torch

    name, _, variant = work.partition("-")
    loss, rows = loss_for(name, ours), 50_000 if variant == "50M" else BATCH
    width = 1000 if variant == "50M" else CLASSES
    labelled = name in ("CrossEntropy", "ArcFace")
    y = torch.randint(width, (rows,)) if labelled else torch.rand(rows, width)
    if work in SMALL:
        outputs = WIDTH if name == "ArcFace" else CLASSES
        layers = torch.nn.Linear(32, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, outputs)
        network, x = torch.nn.Sequential(*layers), torch.randn(BATCH, 32)
        optimizer = torch.optim.Adam([*network.parameters(), *loss.parameters()], 1e-4)

        def step(number):
            optimizer.zero_grad()
            loss(network(x + torch.randn_like(x)), y).backward()
            optimizer.step()

        return step
    x = torch.randn(rows, width) if variant == "50M" else torch.rand(4, 3, 512, 512)
    y = y if variant == "50M" else (x + 0.1 * torch.randn_like(x)).clamp(0, 1)
    torch.optim.SGD([x.requires_grad_()])  # as in any training run, it imports torch's compiler

    def step(number):
        crop = (..., slice(number * 7 % 99, None), slice(number * 5 % 97, None))
        pair = (x[crop], y[crop]) if variant == "varying" else (x, y)
        torch.autograd.grad(loss(*pair), x)

    return step


def one_run(work, ours, steps):
    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3

    step = training_step(work, ours)
    before, total, slowest, totals = peak_megabytes(), 0.0, 0.0, []
    for number in range(1, steps + 1):
        start = time.perf_counter()
        step(number)
        seconds = time.perf_counter() - start
        total, slowest = total + seconds, max(slowest, seconds)
        totals += [total] if number in (*MILESTONES, steps) else []
    peak = peak_megabytes()
    print(json.dumps({"totals": totals, "slowest": slowest, "peak": peak, "rise": peak - before}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=[*SMALL, *LARGE, *IMAGES])
    parser.add_argument("--steps", type=int, help="unset: 100,000 small, 5 large or 150 on images")
    parser.add_argument("--one", choices=["peer", "ours"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return one_run(options.works[0], options.one == "ours", options.steps)
    print("| work | run | seconds | over the peer's | slowest step, s | peak MB | its rise |")
    print("|---" * 7 + "|")
    for work in options.works:
        steps = options.steps or (MILESTONES[-1] if work in SMALL else 5 if work in LARGE else 150)
        with tempfile.TemporaryDirectory() as cache:
            # Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is.
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
            environment |= {"OMP_NUM_THREADS": "1"} if work in SMALL else {}
            for run in ("peer", "cold", "warm"):
                command = [sys.executable, "-m", __spec__.name, work, f"--steps={steps}", "--one"]
                command.append("peer" if run == "peer" else "ours")
                result = json.loads(subprocess.check_output(command, env=environment))
                peer = result if run == "peer" else peer  # noqa: F821
                ratios = [a / b for a, b in zip(result["totals"], peer["totals"], strict=True)]
                cells = [
                    " / ".join(f"{x:.3g}" for x in result["totals"]),
                    " / ".join(f"{x:.2f}" for x in ratios),
                    f"{result['slowest']:.1f}",
                    *(f"{result[key]:.0f}" for key in ("peak", "rise")),
                ]
                print(f"| {work} | {run} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
