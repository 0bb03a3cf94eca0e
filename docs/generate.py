"""Writes docs/losses.md and its chart from the specs: `python -m docs.generate`."""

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
    chart(Path(__file__).with_name("curves.png"))
