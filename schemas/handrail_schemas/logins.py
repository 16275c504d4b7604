"""Takes logins out of the URLs in a text that Handrail did not write, such as a library's error."""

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
    """An error about a proxy may also quote the header that was made of the URL's login."""
    return _HEADER.sub(r"\1***", _LOGIN.sub("***@", text))
