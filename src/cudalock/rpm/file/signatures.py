"""Checking an RPM's signature against the locked keys.

The signature covers the header, and the header holds the digests that `payload` checks as it streams.
So a package of any size is checked in the memory that its header takes.
"""

import io
from collections.abc import Sequence
from pathlib import Path

import rpm_rs

from cudalock.model.lock import LockedKey
from cudalock.rpm.file.header import Tag, read_file_headers
from cudalock.rpm.file.payload import BrokenRpmError, RpmFile
from cudalock.rpm.repo.keys import signature_problem


def header_signature_problem(path: Path, keys: Sequence[LockedKey]) -> str | None:
    """Why the package's header is not validly signed by one of `keys`, or None if it is."""
    verifier = rpm_rs.Verifier()
    unreadable = []  # such as the DSA key that comes with Red Hat 8's, and signs none of its packages
    for key in keys:
        try:
            verifier.load_from_asc_bytes(key.text.encode())
        except (RuntimeError, ValueError):
            unreadable.append(key)
    try:
        head = RpmFile(path).head
    except BrokenRpmError as error:
        return str(error)
    try:
        results = rpm_rs.PackageMetadata.from_bytes(head).check_signatures(verifier).signatures
    except (RuntimeError, ValueError, OSError) as error:
        return f"its signature can't be read: {error}"
    if not results:
        return "it is not signed"
    if any(result.is_verified() for result in results):
        return None
    signer = (results[0].info.fingerprint or results[0].info.key_id or "").upper()
    if signer and (own := [key for key in unreadable if key.fingerprint.endswith(signer)]):
        return _problem_by_sequoia(head, own)
    if signer and any(key.fingerprint.endswith(signer) for key in keys):
        return f"it was changed after {signer} signed it"
    return f"it is signed by {signer or 'an unnamed key'}, which is not a locked key"


def _problem_by_sequoia(head: bytes, keys: Sequence[LockedKey]) -> str | None:
    """The same check for a signing key that rpm-rs refuses, as it does if any subkey's binding is odd."""
    headers = read_file_headers(io.BytesIO(head))
    signature = headers.signature.binary(Tag.RSA_HEADER) or headers.signature.binary(Tag.DSA_HEADER)
    return signature_problem(head[headers.main_offset :], signature, keys)
