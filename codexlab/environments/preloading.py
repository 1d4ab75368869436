"""What a worker imports before it runs jobs inside projects.

Such a job is mostly the time to import its project. A worker cannot load any downloaded code, since it is not confined,
but it can load the parts of the standard library that most projects and pytest need.
"""

COMMON_MODULES = (
    "argparse", "asyncio", "base64", "bdb", "calendar", "configparser", "csv", "dataclasses", "datetime", "decimal",
    "difflib", "doctest", "email.message", "email.parser", "email.utils", "enum", "fnmatch", "fractions", "gettext",
    "glob", "gzip", "hashlib", "html", "http.client", "http.cookiejar", "http.cookies", "importlib.metadata",
    "importlib.resources", "inspect", "ipaddress", "json", "logging", "mimetypes", "pathlib", "pdb", "pickle",
    "pkgutil", "platform", "pprint", "secrets", "shlex", "shutil", "socket", "ssl", "subprocess", "tempfile",
    "textwrap", "tomllib", "traceback", "unittest", "unittest.mock", "urllib.parse", "urllib.request", "uuid",
    "xml.etree.ElementTree", "zipfile", "zoneinfo",
)  # fmt: skip
