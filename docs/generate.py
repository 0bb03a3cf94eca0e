"""Writes losses.md, its chart and ops.md from the source: `python -m docs.generate`."""

import inspect
from pathlib import Path

import dualloss as dl
from dualloss.cli.describe import describe, family_of

FAMILIES = ["pointwise", "classes", "margins", "overlap", "ordinal", "images", "pairs"]
INTRODUCTION = """\
# The losses

<!-- Written by `python -m docs.generate`. Edit the specs' docstrings. -->

| problem | start with | then try |
|---|---|---|
| regression | `MSE` | `Huber` or `LogCosh` for outliers; `Quantile` or `GaussianNLL` for uncertainty; `PoissonNLL` for counts |
| yes or no, or several labels at once | `BCE` | `SigmoidFocal` if positives are rare |
| one of several classes; language models | `CrossEntropy` | `class_weights`, `SoftmaxFocal` or `SoftF1` for imbalance; `Distillation` with a teacher |
| ranks or grades | `CORN` | `CORAL`, `EarthMover` |
| verifying faces or voices | `ArcFace` | `SubCenterArcFace` for noisy labels; `AdaFace` for mixed quality |
| detecting spoofs | `AMSoftmax` | `OCSoftmax` for unseen attacks |
| segmentation | `Dice` + `CrossEntropy` | `Tversky` to favour recall; `Lovasz` to tune IoU |
| restoring images | `Charbonnier` + `SSIM` | `MSSSIM`, `Perceptual` |
| retrieval, from pairs | `InfoNCE` | `CLIP`, `SigLIP` |
| retrieval, from labels | `SupCon` | `NTXent`, `MultiSimilarity`, `ProxyAnchor` |
| transcripts with no alignment | `CTC` | |

![Loss curves](curves.png)

Each loss lists its own fields. `dualloss show NAME` adds those of its family, with the values that
each may take; [the guide](usage.md) explains them.
"""


def section(cls):
    about, shared = describe(cls), family_of(cls).field_kinds
    own = ", ".join(f"{name}={default}" for name, default, _ in about.fields if name not in shared)
    call = f"{cls.__name__}({own})({', '.join(cls.input_names)})"
    parts = [f"### {cls.__name__}", about.summary, f"```\n{call}\n\n{about.formula}\n```"]
    return "\n\n".join([*parts, *about.notes, *([f"Paper: {about.paper}"] if about.paper else [])])


def page():
    classes = [getattr(dl.losses, name) for name in dl.losses.__all__]
    parts = [INTRODUCTION.rstrip()]
    for family in FAMILIES:
        parts.append(f"## {family.capitalize()}")
        parts += [section(cls) for cls in classes if describe(cls).family == family]
    return "\n\n".join(parts) + "\n"


OPS_INTRODUCTION = """\
# The ops

<!-- Written by `python -m docs.generate`. Edit the ops' docstrings. -->

A formula is written in `dualloss.ops`. Each op takes torch, JAX or numpy arrays, and elementwise ones
take plain numbers too. Arithmetic, comparisons, indexing, `.shape` and `.reshape` are the arrays' own.

At a kink the slope is the mean of the two sides, and where one side is infinitely steep it is 0. An op
whose entry names no kink has none.
"""


def ops_page():
    functions = [x for name in dl.ops.__all__ if inspect.isfunction(x := getattr(dl.ops, name))]
    groups = {
        "elementwise": [],
        "reductions": [],
        "vectors": [],
        "arrays": [],
        "filters": [],
        "loops": [],
    }
    for function in functions:
        arguments = [
            x.replace(annotation=x.empty) for x in inspect.signature(function).parameters.values()
        ]
        call = f"{function.__name__}({', '.join(map(str, arguments))})"
        meaning = " ".join(function.__doc__.split()).replace("|", r"\|")
        rows = groups.get(function.__module__.rpartition(".")[2], groups["arrays"])
        rows.append(f"| `{call}` | {meaning} |\n")
    tables = [
        f"\n## {name.capitalize()}\n\n| op | meaning |\n|---|---|\n{''.join(rows)}"
        for name, rows in groups.items()
    ]
    return OPS_INTRODUCTION + "".join(tables)


def chart(path):
    from matplotlib.figure import Figure

    from dualloss.cli.curves import draw

    head = {"embedding_dim": 8, "scale": 16}
    panels = [
        [dl.MAE(), dl.Huber(), dl.LogCosh(), dl.Quantile(quantile=0.9)],
        [dl.BCE(), dl.SigmoidFocal(alpha=None), dl.Hinge()],
        [dl.CrossEntropy(), dl.SoftmaxFocal(), dl.Poly1(), dl.Sparsemax()],
        [dl.AMSoftmax(**head, margin=0), dl.AMSoftmax(**head), dl.ArcFace(**head)],
    ]
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, specs in zip(figure.subplots(2, 2).flat, panels, strict=True):
        names = [repr(spec).replace("embedding_dim=8, n_classes=2, ", "") for spec in specs]
        draw(dict(zip(names, specs, strict=True)), axes)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    Path(__file__).with_name("losses.md").write_text(page(), encoding="utf-8")
    Path(__file__).with_name("ops.md").write_text(ops_page(), encoding="utf-8")
    chart(Path(__file__).with_name("curves.png"))
