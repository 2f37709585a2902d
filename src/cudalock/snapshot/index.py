"""A release's wheels in a snapshot, as a PEP 503 index."""

import email
import hashlib
import html
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from cudalock.model.lock import Lock, LockedWheel
from cudalock.model.places import snapshot_index
from cudalock.plumbing.files import write_if_changed
from cudalock.plumbing.urls import relative
from cudalock.snapshot.store import Store, prune
from cudalock.wheels.metadata import metadata_of


def write_index(store: Store, release: str, lock: Lock) -> None:
    root = Path(snapshot_index(str(store.root), release))
    files = (file for stage in lock.stages for file in stage.python_files)
    # An archive from a URL may have a name that tells an installer nothing, such as v1.0.tar.gz.
    wheels = {(w.name, w.file_name, w.sha256): w for w in files if w.index or not w.is_sdist}
    links: dict[str, list[str]] = {}
    for _, wheel in sorted(wheels.items()):
        links.setdefault(wheel.name, []).append(_link(store, wheel, root / wheel.name))
    pages = {root / name / "index.html": found for name, found in links.items()}
    pages[root / "index.html"] = [f'<a href="{name}/">{name}</a>' for name in links]
    # For `--find-links`, where a plain object store doesn't answer a folder's URL with its index.html.
    # The page is as deep in the tree as a project's page, so the same relative links work.
    pages[root / "_all" / "links.html"] = [link for found in links.values() for link in found]
    for path, found in pages.items():
        write_if_changed(path, _page(found))
    prune(root, pages.keys())


def _link(store: Store, wheel: LockedWheel, page_folder: Path) -> str:
    """The wheel's HTML link. Its metadata is saved beside it (PEP 658), to spare resolvers a download."""
    path = store.path(wheel.sha256, wheel.file_name)
    attributes = {"href": f"{quote(relative(path.as_uri(), page_folder))}#sha256={wheel.sha256}"}
    if not wheel.is_sdist:
        metadata = metadata_of(path, path.name)
        write_if_changed(path.with_name(f"{path.name}.metadata"), metadata)
        attributes["data-core-metadata"] = f"sha256={hashlib.sha256(metadata).hexdigest()}"
        attributes["data-requires-python"] = str(
            email.message_from_bytes(metadata).get("Requires-Python", "")
        )
    text = " ".join(f'{name}="{html.escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {text}>{wheel.file_name}</a>"


def _page(links: Iterable[str]) -> bytes:
    body = "".join(f"{link}<br>\n" for link in links)
    return f"<!DOCTYPE html>\n<html><body>\n{body}</body></html>\n".encode(errors="replace")
