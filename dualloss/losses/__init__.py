"""The catalogue: a module for each family, with maths only."""

from dualloss.losses.classes import CrossEntropy, FocalLoss, SoftmaxFocal
from dualloss.losses.images import SSIM
from dualloss.losses.margins import AMSoftmax, ArcFace, ASoftmax, OCSoftmax
from dualloss.losses.ordinal import EarthMover
from dualloss.losses.overlap import Dice, IoU, SoftF1
from dualloss.losses.pointwise import BCE, MAE, MSE, Huber, SigmoidFocal

__all__ = [
    "BCE",
    "MAE",
    "MSE",
    "SSIM",
    "AMSoftmax",
    "ASoftmax",
    "ArcFace",
    "CrossEntropy",
    "Dice",
    "EarthMover",
    "FocalLoss",
    "Huber",
    "IoU",
    "OCSoftmax",
    "SigmoidFocal",
    "SoftF1",
    "SoftmaxFocal",
]
