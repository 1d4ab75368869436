"""Which names of the standard library and NumPy reach beyond a function's arguments, to clocks, chance or files."""

import re

_OUTSIDE_WORLD = re.compile(
    r"(time|random|secrets|os|sys|shutil|tempfile|glob|socket|subprocess|platform|locale|gettext|importlib|inspect"
    r"|threading|getpass|sysconfig|linecache|tokenize|gc|pkgutil|mimetypes|zoneinfo|ctypes|signal|traceback|asyncio"
    r"|multiprocessing|ssl|select|site|fileinput|pwd|grp|tarfile|zipfile|tkinter|webbrowser|sqlite3|urllib\.request"
    r"|open|input|globals|eval|exec|__import__|breakpoint|(io|codecs|gzip)\.open|uuid\.(uuid[14]|getnode)"
    r"|datetime.*\.(now|utcnow|today)|numpy\.(random|load\w*|save\w*|genfromtxt|fromfile|memmap|_\w+))(\..*)?"
)
_HARMLESS = re.compile(
    r"(os\.(fspath|PathLike|sep|curdir|pardir|extsep|altsep|linesep|pathsep|name)|threading\.(R?Lock|Condition|Event)"
    r"|socket\.(inet_\w+|AF_\w+|error|[hn]to[hn][ls])"
    r"|os\.path\.(join|basename|dirname|split|splitext|normpath|isabs|commonprefix|commonpath|sep)"
    r"|sys\.(maxsize|maxunicode|float_info|intern|version_info|byteorder|implementation)|inspect\.(cleandoc|is\w+))(\..*)?"
)


def has_side_effects(dotted_name: str) -> bool:
    """Return whether using a standard name, such as `os.getcwd`, reads or changes the outside world."""
    return bool(_OUTSIDE_WORLD.fullmatch(dotted_name)) and not _HARMLESS.fullmatch(dotted_name)
