"""Replacing keys and tokens with a placeholder, so that the code around them stays as it was."""

import functools
import re

PLACEHOLDER = "<REDACTED>"
_KNOWN_FORMS = "|".join(
    [
        r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",  # AWS
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}|glpat-[\w-]{20,}",
        r"xox[abprs]-[0-9][A-Za-z0-9-]{10,}|T[A-Z0-9]{8,10}/B[A-Z0-9]{8,10}/[A-Za-z0-9]{24}",  # Slack
        r"AIza[\w-]{35}",  # Google
        r"[sr]k_live_[A-Za-z0-9]{16,}",  # Stripe
        r"sk-(?:(?:proj|ant)-[\w-]{32,}|[A-Za-z0-9]{32,})",
        r"hf_[A-Za-z0-9]{34}\b|npm_[A-Za-z0-9]{36}\b|pypi-AgE[\w-]{50,}",
        r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
        r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",  # JSON web tokens
    ]
)
_KNOWN = re.compile(rf"\b(?:{_KNOWN_FORMS})", re.ASCII)
_KEY_START = r"-----BEGIN [A-Z ]*PRIVATE KEY"
_PRIVATE_KEY = re.compile(rf"({_KEY_START}[A-Z ]*-----)((?:(?!-----).){{0,20000}})(?=-----END)", re.DOTALL)
_KEY_LINE = re.compile(r"\\[nr]|[A-Za-z0-9+/]{16,}=*")  # an escape is matched so that its letter is not taken
_URL_PASSWORD = r"(://[\w.%-]+:)([^\s\"'/@{}]{8,})(@)"
_CHANGE = re.compile(r"(?=[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z])")
_PAIR = re.compile(r"(?=[A-Za-z0-9]{2})")


@functools.cache
def _assignment(length: int) -> str:
    name = r"(?i:key|secret|token|passw(?:or)?d|pwd|credential|authorization)\w*[\"'\]]*(?:: *\w+)?"
    return rf"({name} *[:=] *[bru]?[\"'](?:Bearer |Basic |[Tt]oken )?)([^\s\"'\\{{}}]{{{length},}})([\"'])"


def redact(texts: list[str], min_length: int) -> list[str]:
    import pyarrow
    import pyarrow.compute

    # One pass of RE2 clears most files, many times faster than `re` could.
    anything = "|".join([_KNOWN_FORMS, _KEY_START, _URL_PASSWORD, _assignment(min_length)])
    suspect = pyarrow.compute.match_substring_regex(pyarrow.array(texts, pyarrow.large_binary()), anything).to_pylist()
    return [_redacted(text, min_length) if flag else text for text, flag in zip(texts, suspect, strict=True)]


def _redacted(text: str, min_length: int) -> str:
    def key_line(line: re.Match[str]) -> str:
        return PLACEHOLDER if len(line[0]) >= 60 or _looks_random(line[0]) else line[0]

    text = _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(key_line, key[2]), text)
    text = _KNOWN.sub(PLACEHOLDER, text)
    for pattern in (_URL_PASSWORD, f"(?=[ACKPSTackpst]){_assignment(min_length)}"):  # the lookahead is for speed
        text = re.sub(
            pattern, lambda m: m[1] + PLACEHOLDER + m[3] if _looks_random(m[2]) else m[0], text, flags=re.ASCII
        )
    return text


def _looks_random(value: str) -> bool:
    """Names and paths keep to one kind of character for long stretches; keys change kind all the time."""
    changes = len(_CHANGE.findall(value))
    pairs = len(_PAIR.findall(value))
    return any(map(str.isdigit, value)) and pairs >= len(value) / 3 and changes >= max(3, pairs / 4)
