"""Which stage of a Dockerfile is which stage of a manifest."""

from cudalock.dockerfile.stages import DockerStage
from cudalock.errors import InputError
from cudalock.images.reference import Reference
from cudalock.model.manifest import LOCAL_IMAGES, Stage


def reference(image: str) -> Reference | None:
    """None for what is no registry's name, such as `oci:FOLDER`."""
    try:
        return None if image.startswith(LOCAL_IMAGES) else Reference.parse(image)
    except InputError:
        return None


def same_image(one: str, other: str) -> bool:
    """Whether the names have the same digest, or the same repository and tag."""
    first, second = reference(one), reference(other)
    if not first or not second:
        return bool(one) and one == other
    if first.digest and first.digest == second.digest:
        return True
    return (first.host, first.repository, first.tag) == (second.host, second.repository, second.tag)


def likeness(docker_stage: DockerStage, stage: Stage) -> int:
    """How sure it is that both are the same stage: by name, then by `from`, then by image. 0 if not."""
    base = docker_stage.base.text
    signs = (
        same_image(base, stage.image),
        same_image(base, stage.from_),
        docker_stage.name == stage.name.lower(),
    )
    return max((rank for rank, holds in enumerate(signs, 1) if holds), default=0)
