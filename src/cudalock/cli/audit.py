"""`cudalock audit`."""

from pathlib import Path

import click

from cudalock.audit.check import Audited, audit, audit_for_stage
from cudalock.cli import output
from cudalock.cli.options import LocalPath, Run, complete_release, examples, shared_options
from cudalock.elf.image import ARCHES
from cudalock.elf.platforms import find_platform
from cudalock.errors import InputError
from cudalock.findings import redact
from cudalock.model.manifest import normal_arch
from cudalock.plumbing.words import counted, suggest


@click.command(
    "audit",
    epilog=examples(
        "cudalock audit dist/*.whl",
        "cudalock audit build/install --target rocky-9",
        "cudalock audit build/install --release 26.08 --stage runtime",
    ),
)
@click.argument("paths", nargs=-1, required=True, type=LocalPath(path_type=Path), metavar="PATH...")
@click.option(
    "--target", metavar="TARGET", help="A tag such as manylinux_2_34, or a distribution such as rocky-9."
)
@click.option(
    "--release",
    metavar="RELEASE",
    shell_complete=complete_release,
    help="Take the target and the libraries from this lock.",
)
@click.option("--stage", metavar="STAGE", help="The stage of --release that the files will run in.")
@click.option("--arch", metavar="ARCH", help="The architecture that the files must have.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@shared_options
def command(
    run: Run,
    paths: tuple[Path, ...],
    target: str | None,
    release: str | None,
    stage: str | None,
    arch: str | None,
    strict: bool,
) -> int:
    """Find the true glibc floor of wheels, RPMs, ELF files and folders, and check it.

    With no target, a wheel fails if it needs more than its own tag allows.
    """
    if release and target is not None:
        raise InputError(
            "--target and --release exclude each other", hint="a release has its own target", code="bad-usage"
        )
    if release:
        found = run.release(release)
        lock = run.read_lock(found)
        result = audit_for_stage(paths, run.settings, found, lock, lock.select_one(stage, arch))
    elif stage or release is not None:
        raise InputError(
            "--stage and --release need a release", hint="add --release RELEASE", code="bad-usage"
        )
    else:
        platform = None if target is None else find_platform(target)
        result = audit(paths, run.settings, platform, _one_arch(arch, platform.arch if platform else ""))
    if not run.as_json:
        output.data("\n".join(map(_block, result.files)))
    return run.finish(result.findings, result.as_json() if run.as_json else None, strict=strict)


def _one_arch(option: str | None, in_target: str) -> str:
    arch = normal_arch(option or in_target)
    if arch and arch not in ARCHES:
        raise InputError(f"{arch!r} is no known architecture", hint=suggest(arch, ARCHES))
    if in_target not in ("", arch):
        raise InputError(
            f"--target is for {in_target}, and --arch says {arch}", hint="drop one", code="bad-usage"
        )
    return arch


def _block(item: Audited) -> str:
    is_archive = item.package.supplier.kind != "files"
    facts = [item.arch] if item.files else []
    if item.package.contents.problems:
        facts.append("damaged")
    elif is_archive:
        facts.append(counted(len(item.files), "ELF file") if item.files else "no ELF files")
    if item.policy:
        facts.append(f"fits {item.policy}")
    lines = [f"{click.style(redact(item.path), bold=True)}: {', '.join(facts)}"]
    for floor in item.floors:
        need = floor.need
        source = f"{need.symbol} from {need.library}" if need.symbol else need.library
        lines.append(redact(f"  {need.version:<15} {source}" + (f", in {floor.path}" if is_archive else "")))
    return "\n".join(lines)
