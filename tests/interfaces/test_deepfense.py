"""The drop-in classes and the checkpoint import, against the real package."""

import copy
import importlib
import io
import pickle

import pytest
import torch
import yaml
from typer.testing import CliRunner

import dualloss as dl
from dualloss.cli import app
from tests.support.helpers import assert_close
from tests.support.peers import deepfense_losses, import_deepfense

HEAD = {"embedding_dim": 8, "n_classes": 2}
CONFIGS = [
    {"type": "CrossEntropy", **HEAD, "class_weights": [0.1, 0.9], "weight": 0.5},
    {"type": "CrossEntropy", **HEAD, "n_classes": 3, "reduction": "none"},
    {"type": "AMSoftmax", **HEAD, "s": 20, "m": 0.4, "reduction": "sum", "bonafide_label": 0},
    {"type": "AMSoftmax", **HEAD, "s": 20, "m": 0.4, "n_classes": 3, "class_weights": None},
    {"type": "ASoftmax", **HEAD, "m": 4, "lambda_max": 10},
    {"type": "ASoftmax", **HEAD, "m": 2, "n_classes": 3, "gamma": 2, "iter": 500},
    {"type": "OCSoftmax", **HEAD, "w_posi": 0.8, "w_nega": 0.1, "alpha": 10},
]
X, Y = torch.randn(6, 8, generator=torch.Generator().manual_seed(0)), torch.tensor([0, 1] * 3)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config["type"])
def test_the_drop_in_gives_deepfenses_numbers(config):
    torch.manual_seed(0)
    theirs = deepfense_losses()[config["type"]](dict(config))
    ours = getattr(dl.deepfense, config["type"])(config)
    theirs.load_state_dict(ours.state_dict())
    torch.nn.init.normal_(next(theirs.parameters()))
    ours.load_state_dict(theirs.state_dict())
    ours = pickle.loads(pickle.dumps(ours))
    assert_close(ours.get_score(X), theirs.get_score(X))
    assert_close(ours.get_logits(X), theirs.get_logits(X))
    for _ in range(2):
        x = X.clone().requires_grad_()
        actual, expected = ours(x, Y, logits=ours.get_logits(x)), theirs(x, Y)
        assert_close(actual, expected)
        gradients = [
            torch.autograd.grad(value.sum(), [x, *loss.parameters()])
            for value, loss in ((actual, ours), (expected, theirs))
        ]
        for pair in zip(*gradients, strict=True):
            assert_close(*pair, 1e-4)


def test_saved_class_weights_override_the_configs():
    saved = dl.deepfense.CrossEntropy({**HEAD, "class_weights": [1, 9]})
    loss = dl.deepfense.CrossEntropy({**HEAD, "class_weights": [1, 1]})
    loss.load_state_dict(saved.state_dict())
    assert loss(X, Y) == saved(X, Y)


def test_deepfenses_faults_are_gone():
    loss, file = dl.deepfense.ASoftmax({**HEAD, "m": 4.0}), io.BytesIO()
    loss(X, Y)
    loss.eval()(X, Y)
    torch.save(torch.nn.Sequential(loss).state_dict(), file)
    resumed = torch.nn.Sequential(dl.deepfense.ASoftmax(HEAD))
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert resumed[0].step == 1
    assert dl.deepfense.AMSoftmax({**HEAD, "n_classes": 3})(X, Y + 1).isfinite()
    for name in ("AMSoftmax", "ASoftmax", "OCSoftmax"):
        cls = getattr(dl.deepfense, name)
        assert (
            cls({**HEAD, "reduction": "none"}).half()(X.half() * Y[:, None], Y).isfinite().sum()
            == 6
        )
        with pytest.raises(ValueError, match="no key 'margn'"):
            cls({**HEAD, "margn": 1})
    flipped, plain = (
        dl.deepfense.OCSoftmax({**HEAD, "bonafide_label": 0}),
        dl.deepfense.OCSoftmax(HEAD),
    )
    flipped.load_state_dict(plain.state_dict())
    assert flipped(X, Y) == plain(X, 1 - Y)


class Frames(torch.nn.Module):
    """A front end that needs no download."""

    def __init__(self, config):
        super().__init__()

    def forward(self, x, mask=None):
        return x.reshape(len(x), -1, 8)


@pytest.fixture
def detector(monkeypatch):
    """Builds the real detector; DeepFense's registry is put back afterwards."""
    registry = import_deepfense()
    monkeypatch.setattr(registry.LOSS_REGISTRY, "_registry", dict(deepfense_losses()))
    registry.register_frontend("Frames")(Frames)
    backend = {"type": "MLP", "args": {"input_dim": 8, "projection": [8], "pooling_type": "mean"}}
    model = {"frontend": {"type": "Frames"}, "backend": backend}
    torch.manual_seed(0)
    return lambda losses: registry.build_detector("StandardDetector", model | {"loss": losses})


def train(model, steps):
    audio, optimizer = (X + Y[:, None]).repeat(1, 4), torch.optim.Adam(model.parameters(), 0.02)
    values = []
    for _ in range(steps):
        optimizer.zero_grad()
        values.append(model.compute_loss(model(audio), Y))
        values[-1].backward()
        optimizer.step()
    return values, model.eval()(audio)


def test_the_real_detector_trains_with_our_losses_and_a_users(detector):
    @dl.register_loss("UsersOwn")
    class UsersOwn(dl.Classifier):
        def formula(self, logits):
            return logits.miss_probability()

    assert {"ArcFace", "UsersOwn", "ASoftmax"} <= set(dl.deepfense.register())
    others = [{"type": name, **HEAD, "weight": 0.1} for name in ("UsersOwn", "ArcFace")]
    model = detector([CONFIGS[4], CONFIGS[0], CONFIGS[2], CONFIGS[6], *others])
    assert all(isinstance(loss, dl.deepfense.DropIn) for loss in copy.deepcopy(model).losses)
    values, outputs = train(model, 30)
    assert values[-1] < values[0] / 2
    assert dl.metrics.eer(Y, outputs["scores"]) == 0


@pytest.mark.parametrize("first", [0, 1, 2, 3, 6])
def test_a_converted_checkpoint_scores_as_it_did(detector, tmp_path, first):
    losses = [CONFIGS[first], CONFIGS[4]] if first > 1 else [CONFIGS[first]]
    model = detector(copy.deepcopy(losses))
    with torch.no_grad():
        outputs = model.eval()(X.repeat(1, 4))
    (tmp_path / "ckpts").mkdir()
    checkpoint = tmp_path / "ckpts" / "last.pth"
    torch.save({"model_state": model.state_dict(), "step": 12}, checkpoint)
    config = {"data": {"label_map": {"bonafide": 0, "spoof": 1}}, "model": {"loss": losses}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    assert CliRunner().invoke(app, ["convert", str(checkpoint)]).exit_code == 0
    loss = dl.nnx.Loss.from_checkpoint(checkpoint.with_suffix(".safetensors"))
    assert_close(loss.get_score(outputs["embeddings"].numpy()), outputs["scores"])
    assert loss.get_state() == ({"ASoftmax": {"step": 12}} if first > 1 else {})
    assert "exists" in CliRunner().invoke(app, ["convert", str(checkpoint)]).output


def test_checkpoints_that_cannot_be_imported(detector, tmp_path):
    path = tmp_path / "best_model.pth"
    torch.save({"model_state": detector([CONFIGS[0], CONFIGS[6]]).state_dict()}, path)
    with pytest.raises(FileNotFoundError, match=r"config\.yaml"):
        dl.deepfense.import_checkpoint(path)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"loss": CONFIGS[0]}))
    with pytest.raises(ValueError, match=r"Unexpected key.*losses\.1\.mapper\.weight"):
        dl.deepfense.import_checkpoint(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="truncated"):
        dl.deepfense.import_checkpoint(path)
    torch.save({"model_state": Frames({})}, path)
    with pytest.raises(ValueError, match="more than tensors"):
        dl.deepfense.import_checkpoint(path)


def test_metrics_are_deepfenses_on_scores_without_ties():
    import_deepfense()
    labels, scores = (torch.arange(500) % 3 == 0).long(), torch.randn(500).double()
    scores += labels
    trials = (labels.numpy(), scores.numpy(), {})
    theirs = importlib.import_module("deepfense.training.evaluations.compute_eer").compute_eer(
        *trials
    )
    assert_close(dl.metrics.eer(labels, scores), theirs["EER"], 1e-12)
