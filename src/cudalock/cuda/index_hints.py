"""Hints that give the manifest's `[indexes]` table for wheels that the present index can't supply."""

import json
from collections.abc import Iterable

from cudalock.cuda.inventory import Inventory
from cudalock.cuda.naming import TORCH_COMPANIONS, CudaBuild, parse_cuda
from cudalock.cuda.rules import nearest_minor
from cudalock.cuda.table import table
from cudalock.model.lock import LockedWheel
from cudalock.model.manifest import DEFAULT_INDEX


def _index_table(name: str, url: str, packages: Iterable[str]) -> str:
    return f'\n[indexes.{name}]\nurl = "{url}"\npackages = {json.dumps(list(packages))}'


def nvidia_index_table(projects: Iterable[str]) -> str:
    """TensorRT is a chain of projects, which must all come from there."""
    patterns = {"tensorrt*" if name.startswith("tensorrt") else name for name in projects}
    return _index_table("nvidia", "https://pypi.nvidia.com", sorted(patterns))


def index_hint(inventory: Inventory, project: str, target: CudaBuild, aside: str = "") -> str:
    """Where to get the project, or what brings it in, for the target. `aside` precedes the table."""
    chain = inventory.chain_to(project)
    torch = inventory.wheel("torch")
    known = (cuda for cuda in map(parse_cuda, table().pytorch_indexes) if cuda.major == target.major)
    if isinstance(torch, LockedWheel) and (cuda := nearest_minor(known, target)):
        built_for = inventory.torch_cuda()
        if "torch" in chain or built_for is None or built_for.major != target.major:
            name = "pytorch" if torch.index in ("", DEFAULT_INDEX) else torch.index
            url = f"https://download.pytorch.org/whl/cu{cuda.major}{cuda.minor}"
            packages = filter(inventory.wheel, ("torch", *TORCH_COMPANIONS))
            return (
                f"take torch from PyTorch's index for CUDA {cuda}{aside}:{_index_table(name, url, packages)}"
            )
    example = _index_table(f"cuda{target.major}", "https://INDEX", chain[:1])
    return f"pick a version of {chain[0]} for CUDA {target.major}, or an index that has one{aside}:{example}"
