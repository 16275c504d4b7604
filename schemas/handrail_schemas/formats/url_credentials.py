"""Removes credentials from the URLs in outside text, such as a library's error message."""

import re

_LOGIN = re.compile(
    r"""(?<=://)(?:
        (?!git@)[^\s/?#"<>]*@                   # up to the last @, which a password may hold
      | [^\s/:@\[]*:(?!\d+[/?#])                # a password with a slash that was not escaped,
        (?:(?!://)[^\s"<>])*@                   # which ends before the next URL
      | [^\s/:@\[]*:(?!\d*…)[^\s/"<>]*(?=…)     # a text that was cut within the password
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(r"(?i)(authorization\W{1,8}(?:basic|bearer) )[\w+/=.~-]+")


def without_logins(text: str) -> str:
    """Mask URL credentials, and any Authorization header that a proxy error may quote."""
    return _HEADER.sub(r"\1***", _LOGIN.sub("***@", text))
