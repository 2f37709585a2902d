"""Our parsers of servers' text give an answer or one of our errors, whatever they are fed."""

import os
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from cudalock.errors import CudalockError, InputError
from cudalock.findings import redact
from cudalock.model.nevra import Nevra
from cudalock.model.requirements import normal_requirement
from cudalock.net.client import Page
from cudalock.net.credentials import Credentials
from cudalock.plumbing.urls import is_remote, stays_inside
from cudalock.rpm.repo.modulemd import parse_modules, split_documents
from cudalock.rpm.repo.repomd import parse_mirror_list, parse_repomd
from cudalock.wheels.pages import parse_page
from support.repos import default_yaml, module_yaml

NOISE = st.sampled_from([*"<>&\"'/[]{}:,-*#\n\0é9 ", "..", "null", "&#0;", "<!--", "http://[", "!!python/x"])


@st.composite
def mangled(draw, text):
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(NOISE) + text[start + draw(st.integers(0, 8)) :]
    return text


REPOMD = """<repomd><data type="primary">
<checksum type="sha">ab</checksum><location href="r/p.gz"/><size>5</size></data></repomd>"""
METALINK = """<metalink><hash type="sha256">ab</hash>
<url preference="9">http://a.invalid/repodata/repomd.xml</url></metalink>"""
HTML = """<a href="../w-1-py3-none-any.whl#sha256=ab"
data-requires-python="&gt;=3" data-core-metadata="true">w</a>"""
JSON = """{"files": [{"url": "w-1.tar.gz", "hashes": {"sha256": "ab"},
"size": 5, "core-metadata": {"sha256": "a"}}]}"""


@given(mangled(REPOMD))
def test_repomd(text):
    with suppress(CudalockError):
        assert all(stays_inside(record.href) for record in parse_repomd(text.encode(), "repomd").values())


@given(mangled(METALINK))
def test_metalinks(text):
    with suppress(CudalockError):
        assert all(map(is_remote, parse_mirror_list(text.encode(), "metalink").baseurls))


@given(mangled(module_yaml("a", "1.10", ["a-0:1-1.noarch"], {"b": ["1"]}) + default_yaml("a", "1.10")))
def test_modules(text):
    with suppress(CudalockError):
        for build in parse_modules(split_documents(text), "modules").builds:
            assert all(isinstance(word, str) for word in (build.stream, *build.artifacts, *build.requires))


@given(st.one_of(mangled(HTML), mangled(JSON)))
def test_index_pages(text):
    with suppress(CudalockError):
        assert all(len(link.sha256) in (0, 64) for link in parse_page(Page("", text.encode()), "w", "page"))


@given(mangled("Torch_x[b,a] >= 2.0, <3; python_version > '3'"))
def test_a_normal_requirement_is_valid_and_stays_as_it_is(text):
    try:
        normal = normal_requirement(text)
    except ValueError:
        return
    assert normal_requirement(normal) == normal == str(Requirement(normal))


@given(mangled("lib-a+b-12:1.0~rc^1-1.el9_4.x86_64"))
def test_a_nevra_survives_printing_and_needs_no_escaping(text):
    try:
        nevra = Nevra.parse(text)
    except ValueError:
        return
    assert Nevra.parse(str(nevra)) == nevra
    assert not set(str(nevra)) & set(" \n'\"$`/\\;&<>*")


@given(st.text("ab1:/@#%.", max_size=6))
def test_redaction_leaves_nothing_of_a_password(middle):
    assert "secret" not in redact(f"cannot fetch https://me:{middle}secret@host.invalid:8080/a@sha256:0")


@pytest.mark.parametrize("path", ["repo/@python/x/", "a@sha256:0", "tool@1.2/", "x/@a.io/", "me@corp"])
def test_an_at_sign_in_a_path_is_no_login(path):
    assert redact(url := f"http://nexus:8081/{path}") == url


NETRC_WORDS = ["machine", "default", "login", "password", "macdef", "secret", *'#"\\\xff\0\n']


@given(st.lists(st.sampled_from(NETRC_WORDS)))
def test_any_netrc_gives_logins_or_an_error_without_its_words(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "any-netrc"
    path.write_bytes(" ".join(["machine a login me password first\n", *words]).encode("latin-1"))
    with mock.patch.dict(os.environ, NETRC=str(path)):
        try:
            assert Credentials().login("https://a", redirected=True) is not None
        except InputError as error:
            assert "secret" not in str(error)
