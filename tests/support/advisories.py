"""Stand-in advisories, as updateinfo.xml has them."""

from cudalock.model.nevra import Nevra
from support.repos import rpm


def update(name, nevras, kind="security", severity="Important", module=""):
    """`nevras` are the fixed builds, with spaces between them."""
    packages = ""
    for nevra in (Nevra.parse(rpm(text).nevra) for text in nevras.split()):
        attributes = " ".join(f'{key}="{value}"' for key, value in nevra._asdict().items())
        packages += f"<package {attributes}><filename>{nevra.file_name}</filename></package>"
    return (
        f'<update type="{kind}" status="final"><id>{name}</id><title>Fix {nevra.name}</title>'
        f'<severity>{severity}</severity><references><reference type="cve" id="CVE-0000-0001"/></references>'
        f"<pkglist><collection><name>c</name>{module}{packages}</collection></pkglist></update>"
    )


def announce(repo, *updates):
    repo.publish(updateinfo=f"<updates>{''.join(updates)}</updates>")
