import json
import os
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import dualloss as dl
from dualloss.cli import app, curves
from dualloss.cli.describe import small_spec
from tests.support.catalogue import CHECKED, name_of
from tests.support.helpers import assert_close

QUICK = ["--dtype", "float32", "--no-inductor"]
MODULE = '''
import dualloss

@dualloss.register_loss("Rooted")
class Rooted(dualloss.Pointwise):
    """Has no slope at [bold]zero[/bold] :smile:"""

    def formula(self, prediction, target):
        return ((prediction - target) ** 2) ** 0.5
'''


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def command(*arguments, folder=None):
    """In a process of its own, which reports what it imports."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), str(folder)])}
    line = [sys.executable, "-X", "importtime", "-m", "dualloss", *arguments]
    return subprocess.run(line, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [(["list", "--component-type", "losses"], "OCSoftmax"), (["show", "arcface"], "Deng et al.")],
)
def test_list_and_show_import_no_framework(arguments, shown):
    result = command(*arguments)
    assert shown in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "dualloss" in imported
    assert not imported & {"torch", "jax", "numpy"}


def test_losses_of_other_packages(tmp_path):
    (tmp_path / "my_losses.py").write_text(MODULE)
    assert (
        "[bold]zero[/bold] :smile:"
        in command("--import", tmp_path / "my_losses.py", "show", "Rooted").stdout
    )
    assert "Rooted" not in command("list", folder=tmp_path).stdout
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entries = "[dualloss.losses]\nbroken = no_such_module\nAlias = my_losses:Rooted\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(entries)
    result = command("list", folder=tmp_path)
    assert "Rooted" in result.stdout
    assert "Alias" in result.stdout
    assert "no_such_module" in result.stderr


def test_check_passes_and_fails(tmp_path):
    (tmp_path / "loss.yaml").write_text("loss: {type: Huber, delta: 2}")
    result = invoke("check", tmp_path / "loss.yaml", *QUICK)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Huber(delta=2.0)")
    (tmp_path / "faulty_losses.py").write_text(MODULE)
    result = invoke("check", f"{tmp_path / 'faulty_losses.py'}:Rooted", "--json", *QUICK)
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (result.exit_code, report["passed"]) == (1, False)


def test_plot(tmp_path):
    result = invoke(
        "plot", "SigmoidFocal", "-f", "gamma=0,2", "-f", "alpha=None", "-o", tmp_path / "a.png"
    )
    assert result.exit_code == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    line = curves.line_for(dl.MSE())
    assert_close(curves.curves(dl.MSE(), line), [(line.points - 1) ** 2, 2 * (line.points - 1)])


@pytest.mark.parametrize("spec", CHECKED, ids=name_of)
def test_every_loss_can_be_shown_and_plotted(spec):
    assert "loss = " in invoke("show", name_of(spec)).stdout
    spec = small_spec(type(spec), {})
    line = curves.line_for(spec)
    values, slopes = curves.curves(spec, line._replace(points=line.points[1::10]))
    assert np.isfinite(slopes).all()
    assert np.ptp(values) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "[red]Dise"], "unknown loss '[red]Dise'"),
        (["list", "--component-type", "frontends"], "must be losses"),
        (["list", "--import", "no_such_module"], "no_such_module"),
        (["check", "missing.yaml"], "missing.yaml"),
        (["check", "json:loads"], "no spec named 'loads'"),
        (["check", "MSE", "--dtype", "int8"], "dtypes must be among"),
        (["plot", "Huber", "-f", "detla=1"], "'delta'"),
        (["plot", "Huber", "-f", "delta"], "as in delta=1,2"),
        (["plot", "ArcFace", "-f", "margin=9"], "radians"),
        (["convert", "missing.pth"], "missing.pth"),
    ],
)
def test_a_users_error_is_a_message(arguments, message):
    result = invoke(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
