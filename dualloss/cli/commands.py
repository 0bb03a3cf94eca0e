"""The commands. Each imports what it needs when it runs, so `list` and `show` start at once."""

import functools
import importlib
import itertools
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

import dualloss
from dualloss.cli.describe import describe, small_spec
from dualloss.config.entries import typed
from dualloss.extras import needs
from dualloss.spec import Spec
from dualloss.spec.base import LOSS_REGISTRY
from dualloss.spec.registry import nearest

app = typer.Typer(
    help="Loss functions written once, for torch and JAX.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Import a module that registers losses."),
]


def _console(stderr: bool = False) -> Console:
    # Names, paths and formulas are text, whatever brackets and colons they hold.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _reports_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            for module in arguments["imports"] or []:
                _import(module)
            command(**arguments)
        except (ValueError, TypeError, OSError, ImportError) as error:
            _console(stderr=True).print(f"Error: {error}", soft_wrap=True)
            raise typer.Exit(2) from None

    return run


def _import(module: str) -> Any:
    """A module of the working folder or of the environment, or a .py file."""
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.absolute()))
    try:
        return importlib.import_module(Path(module).stem if module.endswith(".py") else module)
    except Exception as error:
        raise ImportError(f"cannot import {module}: {type(error).__name__}: {error}") from None


@app.callback()
@_reports_errors
def main(imports: Imports = None) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # `check` shares the GPU


@app.command("list")
@_reports_errors
def list_losses(
    component_type: Annotated[str, typer.Option(help="As in DeepFense; only losses.")] = "losses",
    imports: Imports = None,
) -> None:
    """List the registered losses."""
    if component_type.casefold() not in ("losses", "all"):
        raise ValueError(f"--component-type must be losses, got {component_type!r}")
    table = Table("family", box=None, pad_edge=False)
    table.add_column("name", no_wrap=True)
    table.add_column("what it is")
    described = {name: describe(LOSS_REGISTRY.get(name)) for name in LOSS_REGISTRY}
    for name, about in sorted(described.items(), key=lambda item: item[1].family):
        table.add_row(about.family, name, about.summary)
    _console().print(table)


@app.command()
@_reports_errors
def show(name: str, imports: Imports = None) -> None:
    """Show a loss's formula, fields and paper."""
    cls, console = LOSS_REGISTRY.get(name), _console()
    about = describe(cls)
    console.print(f"{cls.__name__}({', '.join(cls.input_names)})", style="bold")
    for paragraph in (
        about.summary,
        about.formula,
        *about.notes,
        about.paper and f"Paper: {about.paper}",
    ):
        if paragraph:
            console.print(paragraph, end="\n\n")
    table = Table("field", "default", "takes", box=None, pad_edge=False)
    for row in about.fields:
        table.add_row(*row)
    console.print(table)


@app.command()
@_reports_errors
def check(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[NAME | CONFIG | MODULE:CLASS]", help="Unset, every loss."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    dtype: Annotated[list[str] | None, typer.Option(help="Check only this dtype.")] = None,
    inductor: Annotated[bool, typer.Option(help="Generate code for torch's fused path.")] = True,
    imports: Imports = None,
) -> None:
    """Check that all backends agree. Exits with 1 if they do not."""
    from rich.progress import Progress

    from dualloss.testing import compare

    options: dict[str, Any] = {"inductor": inductor} | ({"dtypes": dtype} if dtype else {})
    specs, reports, errors = _specs(target), [], _console(stderr=True)
    for number, spec in enumerate(specs, 1):
        title = f"Checking {type(spec).__name__} ({number}/{len(specs)})"
        if not errors.is_terminal:
            errors.print(title)
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
            report = compare(spec, progress=_tracker(bar, title), **options)
        reports.append(report)
        if not as_json:
            _console().print(str(report), end="\n\n", soft_wrap=True)
    passed = all(report.passed for report in reports)
    if as_json:
        listed = [
            {"spec": x.spec, "passed": x.passed, "rows": [_finite(row) for row in x.rows()]}
            for x in reports
        ]
        print(json.dumps({"passed": passed, "losses": listed}, indent=1))
    raise typer.Exit(0 if passed else 1)


def _tracker(bar: Any, title: str) -> Callable[[int, int], None]:
    task = bar.add_task(title)
    return lambda done, total: bar.update(task, completed=done, total=total)


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {
        k: str(x) if isinstance(x, float) and not math.isfinite(x) else x for k, x in row.items()
    }


def _specs(target: str | None) -> list[Spec]:
    if target is None:
        classes = dict.fromkeys(LOSS_REGISTRY.get(name) for name in LOSS_REGISTRY)
        return [small_spec(cls, {}) for cls in classes]
    if Path(target).is_file() or Path(target).suffix.casefold() in (".yaml", ".yml", ".json"):
        return [dualloss.load(target)]
    if ":" not in target:
        return [small_spec(LOSS_REGISTRY.get(target), {})]
    module, _, name = target.rpartition(":")
    found = getattr(_import(module), name, None)
    if isinstance(found, type) and issubclass(found, Spec):
        return [small_spec(found, {})]
    if not isinstance(found, Spec):
        raise ValueError(f"{module} has no spec named {name!r}")
    return [found]


@app.command()
@_reports_errors
def plot(
    name: str,
    field: Annotated[
        list[str] | None,
        typer.Option("--field", "-f", metavar="NAME=A,B,…", help="Values of a field to compare."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Unset, NAME.png.")] = None,
    imports: Imports = None,
) -> None:
    """Plot a loss and its gradient."""
    import yaml

    from dualloss.cli.curves import draw

    with needs("plot", "matplotlib"):
        from matplotlib.figure import Figure

    cls, choices = LOSS_REGISTRY.get(name), {}
    for setting in field or []:
        key, _, values = setting.partition("=")
        if key not in cls.field_kinds:
            raise ValueError(f"{cls.__name__} has no field {key!r}{nearest(key, cls.field_kinds)}")
        try:
            choices[key] = [typed(cls, key, value) for value in yaml.safe_load(f"[{values}]")]
        except yaml.YAMLError:
            choices[key] = []
        if not choices[key]:
            raise ValueError(f"--field takes values, as in {key}=1,2; got {setting!r}")
    specs = {}
    for chosen in itertools.product(*choices.values()):
        fields = dict(zip(choices, chosen, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in fields.items())
        specs[label or cls.__name__] = small_spec(cls, fields)
    figure = Figure(figsize=(11, 4), layout="constrained")
    loss_axes, slope_axes = figure.subplots(1, 2)
    draw(specs, loss_axes, slope_axes)
    loss_axes.set_title(cls.__name__)
    slope_axes.set_title("gradient")
    output = output or Path(f"{cls.__name__}.png")
    output = output if output.suffix else output.with_suffix(".png")
    figure.savefig(output, dpi=120)
    _console().print(f"Saved {output}", soft_wrap=True)


@app.command()
@_reports_errors
def convert(
    checkpoint: Path,
    output: Annotated[Path | None, typer.Argument(help="Unset, CHECKPOINT.safetensors.")] = None,
    config: Annotated[Path | None, typer.Option(help="Unset, the run's config.yaml.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace OUTPUT if it exists.")] = False,
    imports: Imports = None,
) -> None:
    """Save the heads of a DeepFense checkpoint as a dualloss file."""
    from dualloss.deepfense import import_checkpoint

    output = output or checkpoint.with_suffix(".safetensors")
    if output.exists() and (not force or output.samefile(checkpoint)):
        raise FileExistsError(
            f"{output} exists; name another file" + " or pass --force" * (not force)
        )
    heads = import_checkpoint(checkpoint, config)
    dualloss.save_checkpoint(heads, output)
    _console().print(f"Saved {heads.spec!r} to {output}", soft_wrap=True)
