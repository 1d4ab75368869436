"""Replacing values that belong to a person with values of the same form that belong to nobody."""

import re

# A quick test that clears most lines: an @ after a word, three digits, /home/ or Users.
_SUSPECT = re.compile(r"[@\d/U](?:(?<=\w@)|(?<=\d)\d[ -]?\d|home/|sers)")

_EMAIL = re.compile(r"(?<![\w.+%-])(?<!\\)([\w.+%-]{1,64})@((?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})\b(?![(.]\w)")
_ESCAPE = re.compile(r"(\\[nrt])")
_PLACEHOLDER_NAME = re.compile(
    r"(user|username|test|foo|bar|baz|name|someone|somebody|nobody|example|email|me|you|git|root|no-?reply|.{1,2}"
    r"|(john|jane)[._]?(doe|smith)|first[._]last|user[._]name)\d*(\+\w+)?",
    re.IGNORECASE,
)
_EXAMPLE_DOMAIN = re.compile(r"(.*\.)?(example\.(com|org|net)|test|example|invalid|localhost)", re.IGNORECASE)

# Wraps a pattern so that it does not match inside a longer number or a name.
_ALONE = r"(?<![\w.])(?<!\d[ -])(?:{})(?![ -]?\d|\w|\.\d)"
_GROUPED_CARD = r"[2-6]\d{3}(?:[ -]\d{4}){3}|3[47]\d\d[ -]\d{6}[ -]\d{5}"
_PLAIN_CARD = r"(?:4\d|5[1-5]|2[2-7]|6[05])\d{14}|3[47]\d{13}"
_CARD = re.compile(_ALONE.format(f"{_GROUPED_CARD}|{_PLAIN_CARD}"))
_CARD_CONTEXT = re.compile(r"[\"']|card|\bpan\b|\bcc", re.IGNORECASE)
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_SOCIAL_SECURITY = r"\d{3}-\d\d-\d{4}"
_INTERNATIONAL_PHONE = r"\+[1-9]\d{0,2}(?:[ -]\(?\d{2,4}\)?){2,3}[ -]\d{2,6}|(?<=[\"'])\+[1-9]\d{9,13}(?=[\"'])"
_AMERICAN_PHONE = r"\(\d{3}\) ?\d{3}-\d{4}|\d{3}-\d{3}-\d{4}"
_PERSONAL_NUMBER = re.compile(_ALONE.format(f"{_SOCIAL_SECURITY}|{_INTERNATIONAL_PHONE}|{_AMERICAN_PHONE}"))
_MADE_UP_DIGITS = re.compile(r"^1?555|^1?\d{3}555|23456|87654|^[01]+$|(\d)\1{5}")

_HOME = re.compile(r"((?<![\w/.}])/(?:home|Users)/|\b[A-Z]:\\{1,2}Users\\{1,2})([A-Za-z][\w.-]+)")


def without_personal_values(text: str) -> str:
    """Replace email addresses, home folders' names, and card, bank account, telephone and social security numbers."""
    if not _SUSPECT.search(text):
        return text
    return "\n".join(_redact_line(line) if _SUSPECT.search(line) else line for line in text.split("\n"))


def _redact_line(line: str) -> str:
    if "@" in line:
        # Piece by piece, so that an escape's letter is not taken for the start of an address.
        line = "".join(_EMAIL.sub(_replace_email, piece) for piece in _ESCAPE.split(line))
    line = _CARD.sub(_replace_card, line)
    line = _IBAN.sub(_replace_iban, line)
    line = _PERSONAL_NUMBER.sub(_replace_number, line)
    return _HOME.sub(_replace_home, line)


def _replace_email(match: re.Match[str]) -> str:
    name, domain = match.groups()
    is_example = _EXAMPLE_DOMAIN.fullmatch(domain) and re.fullmatch(r"[A-Za-z]{1,8}\d?", name)
    is_login_in_url = re.search(r"://[^\s/]*$", _text_before(match, 80))
    is_matrix_product = domain.endswith((".dot", ".transpose", ".conj", ".weight", ".data"))
    if is_example or is_login_in_url or is_matrix_product or _PLACEHOLDER_NAME.fullmatch(name):
        return match[0]
    return "user@example.com"


def _replace_card(match: re.Match[str]) -> str:
    number = match[0]
    if not _passes_luhn_check(number):
        return number
    # One large number in ten passes that check, so bare digits count only in a string or after a word such as "card".
    if number.isdigit() and not _CARD_CONTEXT.search(_text_before(match, 40)):
        return number
    return _zero_digits(number)


def _passes_luhn_check(number: str) -> bool:
    total = 0
    for position, digit in enumerate(reversed(_digits_of(number))):
        value = int(digit)
        if position % 2 == 1:
            value *= 2
        total += value // 10 + value % 10
    return total % 10 == 0


def _replace_iban(match: re.Match[str]) -> str:
    iban = match[0].replace(" ", "")
    # The checksum: move the first four characters to the end, read A to Z as 10 to 35, and divide by 97.
    number = int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4]))
    if number % 97 == 1 and len(iban) >= 15:
        return _zero_digits(match[0])
    return match[0]


def _replace_number(match: re.Match[str]) -> str:
    if _MADE_UP_DIGITS.search(_digits_of(match[0])):
        return match[0]
    return _zero_digits(match[0])


def _replace_home(match: re.Match[str]) -> str:
    parent, user = match.groups()
    if _PLACEHOLDER_NAME.fullmatch(user):
        return match[0]
    return f"{parent}user"


def _text_before(match: re.Match[str], characters: int) -> str:
    return match.string[max(0, match.start() - characters) : match.start()]


def _digits_of(text: str) -> str:
    return re.sub(r"\D", "", text)


def _zero_digits(text: str) -> str:
    return re.sub(r"\d", "0", text)
