"""Replacing keys and tokens with a placeholder, so that the code around them stays as it was."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

PLACEHOLDER = "<REDACTED>"
MIN_SECRET_LENGTH = 16
_KNOWN_FORMS = "|".join(
    [
        r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}|glpat-[\w-]{20,}",
        r"xox[abprs]-[0-9][A-Za-z0-9-]{10,}|T[A-Z0-9]{8,10}/B[A-Z0-9]{8,10}/[A-Za-z0-9]{24}",  # Slack
        r"AIza[\w-]{35}",  # Google
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}",  # Stripe
        r"sk-(?:(?:proj|ant)-[\w-]{32,}|[A-Za-z0-9]{32,})",
        r"hf_[A-Za-z0-9]{34}\b|npm_[A-Za-z0-9]{36}\b|pypi-AgE[\w-]{50,}",
        r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
        r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",  # JSON web tokens
    ]
)
_KNOWN = re.compile(rf"\b(?:{_KNOWN_FORMS})", re.ASCII)
_KEY_START = r"-----BEGIN [A-Z ]*PRIVATE KEY"
_PRIVATE_KEY = re.compile(rf"{_KEY_START}[A-Z ]*-----((?:(?!-----).){{0,20000}})(?=-----END)", re.DOTALL)
_KEY_LINE = re.compile(r"\\[nr]|[A-Za-z0-9+/]{16,}=*")  # an escape is matched so that its letter is not taken
# People choose passwords, so these need not look random.
_PASSWORD_CONSTANT = r"(?:PASSWORD|PASSWD|SECRET)(?:: *str)? *= *[\"']([^\s\"'\\{}]{8,})[\"']"
# These two match pairs of neighbours: those that change the kind of character, and all pairs of letters or digits.
_CHANGE = re.compile(r"(?=[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z])")
_PAIR = re.compile(r"(?=[A-Za-z0-9]{2})")


@functools.cache
def _context_patterns(min_length: int) -> list[str]:
    """Return patterns for where keys are written. The group is a secret if it looks random. RE2 reads them too."""
    name = r"(?i:key|secret|token|passw(?:or)?d|pwd|credential|authorization)\w*"
    quoted = rf"[bru]?[\"'](?:Bearer |Basic |[Tt]oken )?([^\s\"'\\{{}}]{{{min_length},}})[\"']"
    unquoted = rf"([\w+/.~-]{{{min_length},}}=*)"
    return [
        rf"{name}[\"'\]]*(?:: *\w+)? *[:=] *{quoted}",  # an assignment, or an entry of a dictionary
        rf"(?:KEY|SECRET|TOKEN|PASSWORD)[\"'], *{quoted}",  # the default of an environment variable
        rf"(?:KEY|SECRET|TOKEN|PASSWORD)={unquoted}",  # a shell's variable, or a line of .env
        rf"Bearer {unquoted}",
        rf"[?&](?:\w*(?:key|token|secret)|sig|signature)={unquoted}",  # in a URL's query
        r"://[\w.%-]+:([^\s\"'/@{}]{8,})@",  # a URL's password
    ]


def redact(texts: Sequence[str], min_length: int = MIN_SECRET_LENGTH) -> list[str]:
    secrets_by_text = find_secrets(texts, min_length)
    return [remove_secrets(secrets, text) for text, secrets in zip(texts, secrets_by_text, strict=True)]


def find_secrets(texts: Sequence[str], min_length: int = MIN_SECRET_LENGTH) -> list[set[str]]:
    """Return the secrets in each text. For many texts this is much faster than `secrets_in`."""
    import pyarrow
    import pyarrow.compute

    # One pass of RE2 clears most texts, many times faster than `re` could.
    any_secret = "|".join([_KNOWN_FORMS, _KEY_START, _PASSWORD_CONSTANT, *_context_patterns(min_length)])
    encoded = pyarrow.array([text.encode(errors="replace") for text in texts], pyarrow.large_binary())
    flags = pyarrow.compute.match_substring_regex(encoded, any_secret).to_pylist()
    return [secrets_in(text, min_length) if flag else set() for text, flag in zip(texts, flags, strict=True)]


def secrets_in(text: str, min_length: int = MIN_SECRET_LENGTH) -> set[str]:
    secrets = {*_KNOWN.findall(text), *_private_key_lines(text)}
    for pattern in _context_patterns(min_length):
        # The lookahead lists the characters that a pattern can start with, which lets `re` skip the rest quickly.
        for value in re.findall(f"(?=[ABCKPSTackpst?&:]){pattern}", text, re.ASCII):
            if looks_random(value):
                secrets.add(value)
    for password in re.findall(_PASSWORD_CONSTANT, text, re.ASCII):
        if _has_digit(password):
            secrets.add(password)
    return secrets


def remove_secrets(secrets: Iterable[str], text: str) -> str:
    """Replace the secrets wherever they stand: a key that is assigned in one line may be compared with in another."""
    # The longest first, since one secret may contain another.
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        text = text.replace(secret, PLACEHOLDER)
    return text


def _private_key_lines(text: str) -> Iterator[str]:
    for body in _PRIVATE_KEY.findall(text):
        for line in _KEY_LINE.findall(body):
            if len(line) >= 60 or looks_random(line):
                yield line


def looks_random(value: str) -> bool:
    """Tell a key from a name or a path: those keep to one kind of character for long, and keys change all the time."""
    changes = len(_CHANGE.findall(value))
    pairs = len(_PAIR.findall(value))
    if _has_digit(value):
        return pairs >= len(value) / 3 and changes >= max(3, pairs / 4)
    # Only the case changes, as it does in a name in camel case. Such a name has words in lower case.
    return value.isalpha() and len(value) >= 20 and changes >= pairs / 5 and not re.search("[a-z]{6}", value)


def random_words(text: str) -> set[str]:
    """Return the words that could be a key, whatever stands around them."""
    long_words = re.findall(rf"[A-Za-z0-9+_-]{{{MIN_SECRET_LENGTH},}}", text)
    return set(filter(looks_random, long_words))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
