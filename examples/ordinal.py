"""Ordinal losses against cross-entropy, with plain optax.

The data is the 1996 American National Election Study, as statsmodels ships it. The grade is party
identification, from 0 (strong Democrat) to 6 (strong Republican).
"""

import jax
import numpy as np
import optax
from statsmodels.datasets import anes96

import dualloss

FEATURES = ["selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]
HEAD = {"embedding_dim": len(FEATURES), "n_classes": 7}


def fit(spec, x, y):
    params, optimizer = spec.init(jax.random.key(0)), optax.adam(0.05)

    def step(carry, _):
        params, state = carry
        gradients = jax.grad(lambda params: spec(x, y, params=params))(params)
        updates, state = optimizer.update(gradients, state)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=300)[0][0]


def main():
    survey = anes96.load_pandas().data.sample(frac=1, random_state=0)
    x, y = survey[FEATURES].to_numpy(np.float32), survey["PID"].to_numpy(int)
    train, test = slice(700), slice(700, None)
    x = (x - x[train].mean(0)) / x[train].std(0)
    for cls in (dualloss.CrossEntropy, dualloss.EarthMover, dualloss.CORAL, dualloss.CORN):
        spec = cls(**HEAD)
        params = fit(spec, x[train], y[train])
        if cls is dualloss.CrossEntropy:
            grades = spec.get_logits(x[test], params=params).argmax(1)
        else:
            grades = spec.get_score(x[test], params=params)
        error, accuracy = np.abs(grades - y[test]).mean(), np.mean(grades == y[test])
        print(f"{cls.__name__:12} held-out mean error in grades {error:.2f}, exact {accuracy:.0%}")


if __name__ == "__main__":
    main()
