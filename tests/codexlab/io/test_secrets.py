from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.util import parse_url

from codexlab.io.errors import CodexlabError
from codexlab.io.secrets import with_login_escaped, without_url_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host.invalid/a.git#v1", "https://host.invalid/a.git#v1"),
        ("https://me:p/w+d=@host.invalid/a.git", "https://host.invalid/a.git"),
        ("https://me:12/ab@host.invalid/a.git", "https://host.invalid/a.git"),
        ("https://first.last:p@w/d@host.invalid/a.git", "https://host.invalid/a.git"),
        ("https://me:p/w@server/a.git", "https://server/a.git"),
        ("https://me:pw@host.invalid/@scope.org/a.tgz", "https://host.invalid/~3462bd/a.tgz"),
        ("http://127.0.0.1:80/@scope/a.tgz", "http://127.0.0.1:80/~68858f/a.tgz"),
        ("https://github.com/me/lib/@scope/a.tgz", "https://github.com/me/lib/~68858f/a.tgz"),
        ("https://token@host.invalid/a.git", "https://host.invalid/a.git"),
        (
            "for url 'https://host.invalid/a.tgz?sig=a/b%3D&x=1#sha256=0'.",
            "for url 'https://host.invalid/a.tgz#sha256=0'.",
        ),
        ("https://host.invalid/a.tgz?token=abc: it failed", "https://host.invalid/a.tgz: it failed"),
        *((url, url) for url in ("http://localhost:8000/v1/models", "http://localhost:80/a@1.tgz", "https://h/a@b")),
    ],
)
def test_a_url_loses_its_secrets_and_nothing_else(text, shown):
    assert without_url_secrets(text) == shown == without_url_secrets(shown)


@given(password=st.text("abZ09/+=?#:!", min_size=1).filter(lambda each: each[0].isalpha()))
def test_any_password_is_hidden_and_reaches_the_server_whole(password):
    url = f"https://me:{password}@host.invalid/a.tgz"
    assert without_url_secrets(url) == "https://host.invalid/a.tgz"
    parts = parse_url(with_login_escaped(url))
    assert (unquote(parts.auth), parts.host) == (f"me:{password}", "host.invalid")


@pytest.mark.parametrize("url", ["https://me:pw@server/a@b.org/c.tgz", "http://server:80/a@b.org/c.tgz"])
def test_a_valid_url_is_sent_where_it_says(url):
    assert with_login_escaped(url) == url


def test_no_error_holds_a_key(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghij")
    assert str(CodexlabError("Bad header 'Bearer hf_abcdefghij'")) == "Bad header 'Bearer [hidden]'"
