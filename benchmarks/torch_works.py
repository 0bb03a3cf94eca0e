"""The torch benchmarks. "compiled" is lean hand-written code; "user" is a spec written here."""

import functools
import math

import torch
import torch.nn.functional as F

import dualloss
from benchmarks.harness import peer_module, work
from benchmarks.torch_harness import bandwidth_floor, head_floor, place, step, torch_work
from dualloss import ops


class MyFocal(dualloss.Pointwise):
    alpha: float = 0.25
    gamma: float = 2.0

    def formula(self, logits, target):
        odds = ops.logistic(logits)
        positive = self.alpha * target * ops.power(odds.q, self.gamma) * odds.log_p
        negative = (1 - self.alpha) * (1 - target) * ops.power(odds.p, self.gamma) * odds.log_q
        return -positive - negative


class MyCosFace(dualloss.Classifier):
    scale: float = 30.0
    margin: float = 0.3

    def head(self):
        return dualloss.heads.Cosine(self.embedding_dim, self.n_classes)

    def formula(self, cos):
        return (self.scale * cos.with_target(cos.target - self.margin)).cross_entropy()


@work("torch-focal", "cpu", "gpu")
def focal(device):
    rows = 16384 if device == "gpu" else 4096
    x = torch.randn(rows, 1, 4096, device=place(device), requires_grad=True)
    t = (torch.rand_like(x) < 0.1).float()
    if device == "gpu":
        peer_name, module = "torchvision", peer_module("torchvision.ops")
        peer = module and functools.partial(module.sigmoid_focal_loss, reduction="mean")
    else:
        peer_name, module = "MONAI", peer_module("monai.losses")
        peer = module and module.FocalLoss(alpha=0.25)

    @torch.compile
    def compiled(x, t):
        miss = t + (1 - 2 * t) * x.sigmoid()
        entropy = F.binary_cross_entropy_with_logits(x, t, reduction="none")
        return ((0.75 - 0.5 * t) * miss**2 * entropy).mean()

    losses = {
        "ours": dualloss.SigmoidFocal(),
        "user": MyFocal(),
        "peer": peer,
        "compiled": compiled,
    }
    steps = {column: f and step(functools.partial(f, x, t), x) for column, f in losses.items()}
    name = f"SigmoidFocal, {x.numel() >> 20}M elements"
    return torch_work(name, peer_name, steps, lambda: bandwidth_floor([x, t], [x]), device)


def _head_inputs(spec, batch, device):
    ours = dualloss.torch.Loss(spec, device=place(device))
    x = torch.randn(batch, spec.embedding_dim, device=place(device), requires_grad=True)
    return ours, x, torch.randint(spec.n_classes, (batch,), device=place(device))


def _transposed(run):
    """For a peer whose weight has a column for each class."""

    def transposed():
        value, x_grad, weight_grad = run()
        return value, x_grad, weight_grad.T

    return transposed


def _compiled_margin(spec):
    def with_margin(cos):
        if isinstance(spec, dualloss.AMSoftmax):
            return cos - spec.margin
        return cos * math.cos(spec.margin) - (1 - cos**2).sqrt() * math.sin(spec.margin)

    @torch.compile(dynamic=False)
    def compiled(x, weight, y):
        cos = (F.normalize(x) @ F.normalize(weight).T).float()
        target = with_margin(cos.gather(1, y[:, None]))
        is_target = y[:, None] == torch.arange(len(weight), device=y.device)
        logits = spec.scale * torch.where(is_target, target, cos)
        return (logits.logsumexp(1) - spec.scale * target[:, 0]).mean()

    return compiled


def margin(cls, batch, dim, classes, device):
    spec, half = cls(embedding_dim=dim, n_classes=classes), device == "gpu"
    ours, x, y = _head_inputs(spec, batch, device)
    compiled = _compiled_margin(spec)
    steps = {
        "ours": step(lambda: ours(x, y), x, ours.weight, autocast=half),
        "compiled": step(lambda: compiled(x, ours.weight, y), x, ours.weight, autocast=half),
    }
    if losses := peer_module("pytorch_metric_learning.losses"):
        if cls is dualloss.ArcFace:
            peer = losses.ArcFaceLoss(
                classes, dim, margin=math.degrees(spec.margin), scale=spec.scale
            )
        else:
            peer = losses.CosFaceLoss(classes, dim, margin=spec.margin, scale=spec.scale)
        peer.W.data = ours.weight.detach().T.contiguous()
        steps["peer"] = _transposed(step(lambda: peer(x, y), x, peer.W, autocast=half))
    if cls is dualloss.AMSoftmax:
        mine = dualloss.torch.Loss(MyCosFace(embedding_dim=dim, n_classes=classes))
        mine.weight = ours.weight
        steps["user"] = step(lambda: mine(x, y), x, mine.weight, autocast=half)
    floor = functools.partial(head_floor, x, ours.weight, torch.bfloat16 if half else x.dtype)
    name = f"{cls.__name__}, {batch} × {dim} × {classes:,}"
    return torch_work(name, "PML", steps, floor, device, 5e-2 if half else 1e-3)


work("torch-arcface", "cpu")(functools.partial(margin, dualloss.ArcFace, 512, 128, 50_000))
work("torch-amsoftmax", "cpu")(functools.partial(margin, dualloss.AMSoftmax, 512, 128, 50_000))
work("torch-arcface-1024", "gpu")(functools.partial(margin, dualloss.ArcFace, 1024, 512, 360_232))
work("torch-arcface-4096", "gpu")(functools.partial(margin, dualloss.ArcFace, 4096, 512, 360_232))


@work("torch-amsoftmax-small", "cpu", "gpu")
def small_margin(device):
    from tests.support.peers import deepfense_losses

    spec = dualloss.AMSoftmax(embedding_dim=128, n_classes=2)
    ours, x, y = _head_inputs(spec, 32, device)
    config = {"embedding_dim": 128, "n_classes": 2, "s": spec.scale, "m": spec.margin}
    peer = deepfense_losses()["AMSoftmax"](config).to(place(device))
    peer.mapper.weight.data = F.normalize(ours.weight.detach()).T.contiguous()
    ours.weight.data = F.normalize(ours.weight.detach())
    compiled = _compiled_margin(spec)
    steps = {
        "ours": step(lambda: ours(x, y), x, ours.weight),
        "peer": _transposed(step(lambda: peer(x, y), x, peer.mapper.weight)),
        "compiled": step(lambda: compiled(x, ours.weight, y), x, ours.weight),
    }
    floor = functools.partial(head_floor, x, ours.weight, x.dtype)
    return torch_work("AMSoftmax, 32 × 128 × 2", "DeepFense", steps, floor, device)


def linear_cross_entropy(batch, dim, classes, device):
    spec = dualloss.CrossEntropy(embedding_dim=dim, n_classes=classes, use_bias=False)
    ours, x, y = _head_inputs(spec, batch, device)

    def plain(weight, x, y):
        return F.cross_entropy((x @ weight.T).float(), y)

    peer_name, peer, compiled = "torch.nn", plain, torch.compile(plain, dynamic=False)
    if device == "gpu":
        peer_name, liger = "Liger", peer_module("liger_kernel.transformers")
        peer = liger and liger.LigerFusedLinearCrossEntropyLoss()
        ours, x = ours.bfloat16(), x.detach().bfloat16().requires_grad_()
    steps = {
        "ours": step(lambda: ours(x, y), x, ours.weight),
        "peer": peer and step(lambda: peer(ours.weight, x, y), x, ours.weight),
        "compiled": step(lambda: compiled(ours.weight, x, y), x, ours.weight),
    }
    floor = functools.partial(head_floor, x, ours.weight, x.dtype)
    name = f"linear + CrossEntropy, {batch} × {dim} × {classes:,}"
    return torch_work(name, peer_name, steps, floor, device, 5e-2 if device == "gpu" else 1e-3)


work("torch-linear", "cpu")(functools.partial(linear_cross_entropy, 1024, 256, 32_000))
work("torch-linear-768", "gpu")(functools.partial(linear_cross_entropy, 16384, 768, 50_304))
work("torch-linear-4096", "gpu")(functools.partial(linear_cross_entropy, 8192, 4096, 128_256))


@work("torch-dice-ce", "cpu", "gpu")
def dice_cross_entropy(device):
    side = 128 if device == "gpu" else 64
    x = torch.randn(2, 14, side, side, side, device=place(device), requires_grad=True)
    y = torch.randint(14, (2, side, side, side), device=place(device))
    ours = dualloss.Dice(activation="softmax") + dualloss.CrossEntropy()
    monai = peer_module("monai.losses")
    peer = monai and monai.DiceCELoss(
        to_onehot_y=True, softmax=True, batch=True, smooth_nr=1e-6, smooth_dr=1e-6
    )

    @torch.compile
    def compiled(x, y):
        t = (y[:, None] == torch.arange(14, device=y.device).view(14, 1, 1, 1)).float()
        log_p = x.log_softmax(1)
        p, axes = log_p.exp(), (0, 2, 3, 4)
        dice = (2 * (p * t).sum(axes) + 1e-6) / ((p + t).sum(axes) + 1e-6)
        return 1 - dice.mean() - (log_p * t).sum(1).mean()

    steps = {
        "ours": step(lambda: ours(x, y), x),
        "peer": peer and step(lambda: peer(x, y[:, None]), x),
        "compiled": step(lambda: compiled(x, y), x),
    }
    name = f"Dice + CrossEntropy, 2 × 14 × {side}³"
    return torch_work(name, "MONAI", steps, lambda: bandwidth_floor([x, y], [x]), device)


def image_pair(device):
    size = (1088, 1920) if device == "gpu" else (512, 512)  # MSSSIM's peer differs on odd sides
    y = torch.rand(4, 3, *size, device=place(device))
    return (y + 0.1 * torch.randn_like(y)).requires_grad_(), y, "4 × 3 × {} × {}".format(*size)


@work("torch-ssim", "cpu", "gpu")
def ssim(device):
    module = peer_module("pytorch_msssim")
    x, y, size = image_pair(device)
    taps = torch.tensor(ops.gaussian_taps(11, 1.5), device=place(device)).expand(3, 1, 11)

    def blur(image):
        return F.conv2d(F.conv2d(image, taps[..., None], groups=3), taps[:, :, None], groups=3)

    @torch.compile
    def compiled(x, y):
        mx, my = blur(x), blur(y)
        energy, product = mx**2 + my**2, mx * my
        structure = (2 * (blur(x * y) - product) + 9e-4) / (blur(x**2 + y**2) - energy + 9e-4)
        return 1 - ((2 * product + 1e-4) / (energy + 1e-4) * structure).mean()

    ours, peer = dualloss.SSIM(), module and module.SSIM(data_range=1)
    steps = {
        "ours": step(lambda: ours(x, y), x),
        "peer": peer and step(lambda: 1 - peer(x, y), x),
        "compiled": step(lambda: compiled(x, y), x),
    }
    floor = functools.partial(bandwidth_floor, [x, y], [x])
    return torch_work(f"SSIM, {size}", "pytorch-msssim", steps, floor, device, 1e-2)


@work("torch-msssim", "cpu", "gpu")
def msssim(device):
    module = peer_module("pytorch_msssim")
    x, y, size = image_pair(device)
    ours, peer = dualloss.MSSSIM(), module and module.MS_SSIM(data_range=1)
    steps = {"ours": step(lambda: ours(x, y), x), "peer": peer and step(lambda: 1 - peer(x, y), x)}
    floor = functools.partial(bandwidth_floor, [x, y], [x])
    return torch_work(f"MSSSIM, {size}", "pytorch-msssim", steps, floor, device, 1e-2)


@work("torch-supcon", "cpu", "gpu")
def supcon(device):
    module = peer_module("pytorch_metric_learning.losses")
    x = torch.randn(4096, 128, device=place(device), requires_grad=True)
    y = torch.randint(100, (4096,), device=place(device))
    ours, peer = dualloss.SupCon(), module and module.SupConLoss()
    steps = {"ours": step(lambda: ours(x, y), x), "peer": peer and step(lambda: peer(x, y), x)}
    floor = functools.partial(head_floor, x, x, x.dtype)
    return torch_work("SupCon, 4096 × 128", "PML", steps, floor, device)


@work("torch-infonce", "cpu", "gpu")
def infonce(device):
    size, half = (16384, True) if device == "gpu" else (4096, False)
    a, b = (torch.randn(size, 128, device=place(device), requires_grad=True) for _ in range(2))

    def plain(a, b):
        logits = (F.normalize(a) @ F.normalize(b).T).float() / 0.07
        return F.cross_entropy(logits, torch.arange(size, device=a.device))

    losses = {"ours": dualloss.InfoNCE(), "peer": plain, "compiled": torch.compile(plain)}
    steps = {k: step(functools.partial(f, a, b), a, b, autocast=half) for k, f in losses.items()}
    floor = functools.partial(head_floor, a, b, torch.bfloat16 if half else a.dtype)
    name = f"InfoNCE, {size} × 128"
    return torch_work(name, "torch.nn", steps, floor, device, 5e-2 if half else 1e-3)


@work("torch-corn", "cpu", "gpu")
def corn(device):
    from coral_pytorch.losses import corn_loss

    x = torch.randn(2**16, 31, device=place(device), requires_grad=True)
    y, ours = torch.randint(32, (2**16,), device=place(device)), dualloss.CORN()
    steps = {"ours": step(lambda: ours(x, y), x), "peer": step(lambda: corn_loss(x, y, 32), x)}
    floor = functools.partial(bandwidth_floor, [x, y], [x])
    return torch_work("CORN, 65,536 × 32", "coral-pytorch", steps, floor, device)


@work("torch-ctc", "cpu", "gpu")
def ctc(device):
    x = torch.randn(400, 32, 256, device=place(device), requires_grad=True)
    labels = torch.randint(1, 256, (32, 60), device=place(device))
    rest, ours = (labels, labels.new_full((32,), 400), labels.new_full((32,), 60)), dualloss.CTC()
    steps = {
        "ours": step(lambda: ours(x, *rest), x),
        "peer": step(lambda: F.ctc_loss(x.log_softmax(2), *rest), x),
    }
    floor = functools.partial(bandwidth_floor, [x], [x])
    return torch_work("CTC, 400 × 32 × 256", "torch.nn", steps, floor, device)
