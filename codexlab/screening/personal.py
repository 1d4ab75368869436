"""Values that belong to a person, each replaced by one of the same form that belongs to nobody."""

import re

_SUSPECT = re.compile(r"[@\d/U](?:(?<=\w@)|(?<=\d)\d[ -]?\d|home/|sers)")  # it clears most lines quickly
_EMAIL = re.compile(r"(?<![\w.+%-])(?<!\\)([\w.+%-]{1,64})@((?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24})\b(?![(.]\w)")
_ESCAPE = re.compile(r"(\\[nrt])")
_NOBODY = re.compile(
    r"(user|username|test|foo|bar|baz|name|someone|somebody|nobody|example|email|me|you|git|root|no-?reply|.{1,2}"
    r"|(john|jane)[._]?(doe|smith)|first[._]last|user[._]name)\d*(\+\w+)?",
    re.IGNORECASE,
)
_FOR_EXAMPLES = re.compile(r"(.*\.)?(example\.(com|org|net)|test|example|invalid|localhost)", re.IGNORECASE)
_ALONE = r"(?<![\w.])(?<!\d[ -])(?:{})(?![ -]?\d|\w|\.\d)"
_GROUPED_CARD = r"[2-6]\d{3}(?:[ -]\d{4}){3}|3[47]\d\d[ -]\d{6}[ -]\d{5}"
_PLAIN_CARD = r"(?:4\d|5[1-5]|2[2-7]|6[05])\d{14}|3[47]\d{13}"
_CARD = re.compile(_ALONE.format(f"{_GROUPED_CARD}|{_PLAIN_CARD}"))
_TELLS_OF_A_CARD = re.compile(r"[\"']|card|\bpan\b|\bcc", re.IGNORECASE)
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_SOCIAL_SECURITY = r"\d{3}-\d\d-\d{4}"
_INTERNATIONAL_PHONE = r"\+[1-9]\d{0,2}(?:[ -]\(?\d{2,4}\)?){2,3}[ -]\d{2,6}|(?<=[\"'])\+[1-9]\d{9,13}(?=[\"'])"
_AMERICAN_PHONE = r"\(\d{3}\) ?\d{3}-\d{4}|\d{3}-\d{3}-\d{4}"
_NUMBER_OF_A_PERSON = re.compile(_ALONE.format(f"{_SOCIAL_SECURITY}|{_INTERNATIONAL_PHONE}|{_AMERICAN_PHONE}"))
_MADE_UP_DIGITS = re.compile(r"^1?555|^1?\d{3}555|23456|87654|^[01]+$|(\d)\1{5}")
_HOME = re.compile(r"((?<![\w/.}])/(?:home|Users)/|\b[A-Z]:\\{1,2}Users\\{1,2})([A-Za-z][\w.-]+)")


def without_personal_values(text: str) -> str:
    """Email addresses; numbers of cards, bank accounts, telephones and social security; names of home folders."""
    if not _SUSPECT.search(text):
        return text
    return "\n".join(_in_line(line) if _SUSPECT.search(line) else line for line in text.split("\n"))


def _in_line(text: str) -> str:
    if "@" in text:
        # Piece by piece, so that an escape's letter is not taken for the start of an address.
        text = "".join(_EMAIL.sub(_email, piece) for piece in _ESCAPE.split(text))
    text = _IBAN.sub(_iban, _CARD.sub(_card, text))
    return _HOME.sub(_home, _NUMBER_OF_A_PERSON.sub(_number, text))


def _email(found: re.Match[str]) -> str:
    name, domain = found.groups()
    is_example = _FOR_EXAMPLES.fullmatch(domain) and re.fullmatch(r"[A-Za-z]{1,8}\d?", name)
    is_urls_login = re.search(r"://[^\s/]*$", found.string[max(0, found.start() - 80) : found.start()])
    is_matrix_product = domain.endswith((".dot", ".transpose", ".conj", ".weight", ".data"))
    is_nobodys = is_example or is_urls_login or is_matrix_product or _NOBODY.fullmatch(name)
    return found[0] if is_nobodys else "user@example.com"


def _card(found: re.Match[str]) -> str:
    digits = [int(digit) for digit in reversed(re.sub(r"\D", "", found[0]))]
    luhn_sum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    # One large number in ten has a card's check digit, so a bare one counts only in a text or beside a card's name.
    before = found.string[max(0, found.start() - 40) : found.start()].rpartition("\n")[2]
    is_card = luhn_sum % 10 == 0 and (not found[0].isdigit() or _TELLS_OF_A_CARD.search(before))
    return _zeros(found[0]) if is_card else found[0]


def _iban(found: re.Match[str]) -> str:
    compact = found[0].replace(" ", "")
    number = int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4]))
    return _zeros(found[0]) if number % 97 == 1 and len(compact) >= 15 else found[0]


def _number(found: re.Match[str]) -> str:
    return found[0] if _MADE_UP_DIGITS.search(re.sub(r"\D", "", found[0])) else _zeros(found[0])


def _home(found: re.Match[str]) -> str:
    return found[0] if _NOBODY.fullmatch(found[2]) else f"{found[1]}user"


def _zeros(text: str) -> str:
    return re.sub(r"\d", "0", text)
