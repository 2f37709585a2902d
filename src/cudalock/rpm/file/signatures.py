"""Checking an RPM's signature against the locked keys.

The signature covers the header, and the header holds the digests that `payload` checks as it streams.
So a package of any size is checked in the memory that its header takes.
"""

from collections.abc import Sequence
from pathlib import Path

import rpm_rs

from cudalock.model.lock import LockedKey
from cudalock.rpm.file.payload import BrokenRpmError, RpmFile


def header_signature_problem(path: Path, keys: Sequence[LockedKey]) -> str | None:
    """Why the package's header is not validly signed by one of `keys`, or None if it is."""
    verifier = rpm_rs.Verifier()
    for key in keys:
        try:
            verifier.load_from_asc_bytes(key.text.encode())
        except (RuntimeError, ValueError):
            return f"the lock's key {key.fingerprint} can't be read"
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
    if signer and any(key.fingerprint.endswith(signer) for key in keys):
        return f"it was changed after {signer} signed it"
    return f"it is signed by {signer or 'an unnamed key'}, which is not a locked key"
