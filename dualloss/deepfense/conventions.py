"""Where DeepFense 0.2.2 keeps a loss's arrays, and how it scores."""

from typing import Any, NamedTuple

from dualloss import losses
from dualloss.spec import Spec


class Conventions(NamedTuple):
    holder: str
    """The submodule that holds the parameters."""
    class_weights_holder: str | None
    score_rules: tuple[str, str] | None
    """With two classes, and with more."""

    @property
    def transposed(self) -> bool:
        """Whether the weight has a column for each class."""
        return self.holder == "mapper"


CONVENTIONS: dict[type[Spec], Conventions] = {
    losses.CrossEntropy: Conventions("fc", "criterion", ("bonafide", "all")),
    losses.AMSoftmax: Conventions("mapper", "m_loss", ("scaled", "scaled_all")),
    losses.ASoftmax: Conventions("mapper", None, ("scaled", "scaled_all")),
    losses.OCSoftmax: Conventions("mapper", None, None),
}


def scoring_as_deepfense(spec: Any) -> Any:
    conventions = CONVENTIONS.get(type(spec))
    if conventions is None or conventions.score_rules is None or spec.score_rule != "default":
        return spec
    return spec.replace(score_rule=conventions.score_rules[spec.n_classes > 2])
