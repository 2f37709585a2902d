"""With RHEL 8's real modules.yaml, we hide the packages that plain dnf hides."""

import gzip
import re

from cudalock.model.manifest import Repo
from cudalock.model.nevra import Nevra
from cudalock.rpm.repo.createrepo import write_repodata
from support.dnf_judge import Court, Request, System
from support.judges import real_data


def primary_xml(nevras):
    packages = "".join(
        f'<package type="rpm"><name>{name}</name><arch>{arch}</arch>'
        f'<version epoch="{epoch}" ver="{version}" rel="{release}"/></package>\n'
        for name, epoch, version, release, arch in nevras
    )
    return f'<metadata xmlns="http://linux.duke.edu/metadata/common">{packages}</metadata>'


def visible(court, streams):
    hidden = court.modules.state(streams).hidden
    return sorted(
        str(court.catalog.package(key).nevra) for key in court.catalog.available_ids() - set(hidden)
    )


def test_the_same_packages_are_visible(tmp_path):
    modules = gzip.decompress(real_data("metadata/rhel8.modules.yaml.gz").read_bytes()).decode()
    # A -1 that was published as unsigned, for which some builds of libmodulemd drop the whole document.
    modules = modules.replace("buildorder: 18446744073709551615", "buildorder: -1")
    artifacts = set(map(Nevra.parse, re.findall(r"- (\S+-\d+:\S+\.(?:x86_64|noarch))\n", modules)))
    plain = {Nevra(artifact.name, 0, "1", "1", "x86_64") for artifact in artifacts}
    write_repodata(
        tmp_path / "repo", [], {"primary": primary_xml(sorted(artifacts | plain)), "modules": modules}
    )
    court = Court(tmp_path, [Repo("appstream", str(tmp_path / "repo"))])
    choices = [
        (),
        ("perl-DBI:1.641", "perl:5.24"),  # a context that depends on another module's stream
        ("container-tools:3.0", "idm:DL1", "maven:3.6", "nodejs:20", "python38:3.8"),
    ]

    judged = court.plain_dnf([System([Request(())], choice) for choice in choices], "platform:el8")

    assert all(judged)
    assert [visible(court, choice) for choice in choices] == judged
