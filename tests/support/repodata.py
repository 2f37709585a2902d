"""Changing a stand-in repository's metadata behind createrepo's back, with repomd.xml kept true."""

import gzip
import hashlib
import re


def replace_metadata(repo, kind, content):
    digest, repomd = hashlib.sha256(content).hexdigest(), repo.folder / "repodata/repomd.xml"
    (repo.folder / "repodata" / digest).write_bytes(content)
    record = f'<checksum type="sha256">{digest}</checksum><location href="repodata/{digest}"/>'
    repomd.write_text(
        re.sub(rf'(?s)(<data type="{kind}">).*?(</data>)', rf"\1{record}\2", repomd.read_text())
    )


def rewrite_primary(repo, change):
    (primary,) = repo.folder.glob("repodata/*primary.xml.gz")
    before = gzip.decompress(primary.read_bytes()).decode()
    after = change(before)
    assert after != before
    replace_metadata(repo, "primary", gzip.compress(after.encode()))
