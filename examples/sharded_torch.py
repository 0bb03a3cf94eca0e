"""A batch and a head's classes, both split over the same processes.

torchrun --nproc-per-node 2 examples/sharded_torch.py
"""

import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch.distributed.device_mesh import init_device_mesh

import dualloss


def main():
    device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    images, labels = (torch.tensor(x, device=device) for x in load_digits(return_X_y=True))
    images = images.float() / 16
    x, y = (a[:1400].tensor_split(mesh.size())[dist.get_rank()] for a in (images, labels))

    torch.manual_seed(0)
    trunk = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 16, device=device))
    # The head stays outside DDP: each process has classes of its own.
    spec = dualloss.ArcFace(embedding_dim=16, n_classes=10, scale=16)
    loss = dualloss.shard_classes(dualloss.torch.Loss(spec, device=device), mesh)
    optimizer = torch.optim.Adam([{"params": m.parameters()} for m in (trunk, loss)], 1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        value = loss(trunk(x), y, over=mesh)
        value.backward()
        optimizer.step()

    with torch.no_grad():
        accuracy = (loss.get_logits(trunk(images[1400:])).argmax(1) == labels[1400:]).float().mean()
    if dist.get_rank() == 0:
        rows = len(loss.weight.to_local())
        print(f"{rows} classes here; loss {value:.3f}, held-out accuracy {accuracy:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
