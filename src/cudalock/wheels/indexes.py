"""The manifest's indexes. Each project is looked for on exactly one."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote, urljoin, urlsplit

from cudalock.findings import redact
from cudalock.manifest import DEFAULT_INDEX, Index
from cudalock.net.client import Client
from cudalock.net.failures import MissingError, StatusError
from cudalock.net.parallel import Memo
from cudalock.places import twins
from cudalock.urls import is_remote, is_url, join, problem_with, relative
from cudalock.wheels.pages import ACCEPT, Link, parse_page
from cudalock.wheels.uv import default_index_url

# Static indexes on an object store, which answers 403 for what it lacks.
_FORBIDDEN_MEANS_ABSENT = ("download.pytorch.org",)


class Indexes:
    """Each page is fetched once. Safe to share between threads."""

    def __init__(self, client: Client, indexes: Mapping[str, Index]) -> None:
        self.client, self._indexes = client, indexes
        self._pages: Memo[tuple[str, str], list[Link]] = Memo(lambda key: self._fetch(*key))
        self._default: Memo[None, Index] = Memo(lambda _: Index(DEFAULT_INDEX, default_index_url()))

    def index_of(self, project: str) -> Index:
        bound = next((index for index in self._indexes.values() if project in index.packages), None)
        return bound or self._indexes.get(DEFAULT_INDEX) or self._default(None)

    def links(self, project: str, index_url: str | None = None) -> list[Link]:
        """A project's files, with the URLs that a lock would record. Empty if the index lacks it."""
        return self._pages((project, index_url or self.index_of(project).url))

    def _fetch(self, project: str, index_url: str) -> list[Link]:
        location = join(index_url, project) + "/"
        if self.client.local_path(location):
            location += "index.html"
        try:
            page = self.client.get(location, {"Accept": ACCEPT}, remember=True)
        except MissingError:
            return []
        except StatusError as error:
            if error.status == 403 and urlsplit(index_url).hostname in _FORBIDDEN_MEANS_ABSENT:
                return []
            raise
        links = []
        for link in parse_page(page, project, self.client.describe(location)):
            try:
                url = self._canonical(link, page.url, location)
            except ValueError:
                continue
            # Only a page on this machine may link to a file on it.
            if not problem_with(url) and (is_remote(url) or not is_remote(location)):
                links.append(replace(link, url=url))
        return links

    def _canonical(self, link: Link, found_at: str, location: str) -> str:
        mirrors = self.client.settings.mirrors
        actual = redact(link.url if is_remote(link.url) else urljoin(found_at, link.url))
        url = mirrors.canonical(actual)
        if url == actual and link.url.startswith("/") and mirrors.apply(location) != location:
            url = urljoin(location, link.url)  # a plain copy keeps the origin's root-relative links
        if not is_url(location) and not is_remote(url):
            return relative(url, self.client.folder)
        if "?" not in url:
            url = f"{url.rpartition('/')[0]}/{quote(link.file_name)}"  # indexes differ on `+` and `%2B`
        # PyTorch's links move between two hosts with the same files. The index's own is the steady one.
        return next((twin for twin in twins(url) if urlsplit(twin).netloc == urlsplit(location).netloc), url)
