"""The files in saved/ were written by dualloss 0.1.0.dev0, which also gave the losses below."""

import pickle
from pathlib import Path

import numpy as np
import torch

import dualloss as dl
from tests.support.helpers import assert_close

SAVED = Path(__file__).with_name("saved")
X, Y = np.linspace(-2, 3, 40, dtype=np.float32).reshape(5, 8), np.arange(5)
LOSS, DROP_IN_LOSS = 48.96331787109375, 22.499267578125


def test_what_the_first_release_saved_still_loads():
    saved = torch.load(SAVED / "objects.pt", weights_only=False)
    from_state_dict = dl.torch.Loss(saved["module"].spec).eval()
    from_state_dict.load_state_dict(saved["state_dict"])
    for loss in (
        saved["module"],
        from_state_dict,
        dl.torch.Loss.from_checkpoint(SAVED / "loss.safetensors").eval(),
        pickle.loads((SAVED / "nnx.pickle").read_bytes()),
    ):
        assert_close(loss(X, Y), LOSS)
        loss.train()
        loss(X, Y)
        assert loss.get_state()["angular"]["step"] == 2
    spec, params, state = saved["checkpoint"]
    assert_close(spec(X, Y, params=params, state=state), LOSS)
    assert_close(saved["drop_in"](X, Y), DROP_IN_LOSS)
    assert [repr(spec) for spec in saved["specs"]] == saved["reprs"]
