"""A sweep's JSON lines as a table: `python -m benchmarks.sweep.summary FILE ...`."""

import fileinput
import json
import statistics

TARGETS = {"large": 1.0, "small": 1.5}


def cells(cases, target):
    ratios = [case["ratio"] for case in cases]
    worst = max(cases, key=lambda case: case["ratio"])
    return [
        f"{statistics.median(ratios):.2f}",
        f"{sum(ratio <= target for ratio in ratios)} of {len(ratios)}",
        f"{worst['loss']} {worst['ratio']:.1f}",
    ]


def main():
    by_interface = {}
    with fileinput.input() as lines:
        cases = [json.loads(line) for line in lines]
    for case in cases:
        sizes = by_interface.setdefault(case["interface"], {size: {} for size in TARGETS})
        sizes[case["size"]][case["loss"]] = case  # a later line replaces an earlier one
    titles = [f"{size}: median | within {target:g} | worst" for size, target in TARGETS.items()]
    print(f"| interface | {' | '.join(titles)} |", "|---" * 7 + "|", sep="\n")
    for interface, sizes in by_interface.items():
        row = [x for size, target in TARGETS.items() for x in cells(sizes[size].values(), target)]
        print(f"| {interface} | {' | '.join(row)} |")


main()
