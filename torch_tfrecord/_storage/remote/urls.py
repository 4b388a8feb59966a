"""Takes URLs apart, and keeps their secrets out of names and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from ...errors import printable
from ..names import LOGIN, shown, without_secrets

_HTTP_PARTS = re.compile(r"(https?://)([^?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_PARTS = re.compile(r"(.*?://)(.*?)((?:::|\?[\w-]+=).*)?", re.DOTALL)
_SIGNATURE = re.compile(r"(x-amz-|x-goog-)?signature=|sig=", re.IGNORECASE)
_SIGNING_FIELD = re.compile(  # Of S3, Cloud Storage, CloudFront and Azure.
    r"(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id|keyname"
    r"|sig|s[eptvrsi]|spr|sip|srt|sk(oid|tid|[tesv]))=",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|cred|header|cookie|param|string", re.IGNORECASE)


class Url(NamedTuple):
    scheme: str
    """With `://`, and with any caching links before it."""
    path: str
    """From the host or bucket on."""
    tail: str
    """A query, or the later links of a chain."""

    @classmethod
    def parse(cls, text: str) -> "Url":
        parts = _HTTP_PARTS.fullmatch(text) or _PARTS.fullmatch(text)
        assert parts, "not a URL"
        return cls(parts[1].lower(), parts[2], parts[3] or "")

    def __repr__(self) -> str:
        return shown(self.text)

    @property
    def text(self) -> str:
        return "".join(self)

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http://", "https://")

    @property
    def parent(self) -> "Url":
        return self._replace(path=self.path.rpartition("/")[0])

    def child(self, name: str) -> "Url":
        """`name` is spelled as in a URL."""
        return self._replace(path=f"{self.path.removesuffix('/')}/{name}" if self.path else name)

    def unsigned(self) -> str:
        """The same when the URL is signed again. Other query fields may choose the file, so they stay."""
        fields = self.tail.removeprefix("?").split("&")
        if any(map(_SIGNATURE.match, fields)):
            fields = [field for field in fields if not _SIGNING_FIELD.match(field)]
        return f"{without_secrets(self.scheme + self.path)}?{'&'.join(fields)}"


def scrub(message: str, url: Url, options: Mapping[str, object]) -> str:
    """A driver's message, without any secret that it was given."""
    logins = [part for login in LOGIN.findall(url.text) for part in login[:-1].split(":", 1)]
    fields = [field.partition("=")[2] or field for field in url.tail[1:].split("&") if url.tail[:1] == "?"]
    message = re.sub(
        r"\w+://\S+", lambda found: without_secrets(found[0]), message.replace(url.text, repr(url))
    )
    for secret in sorted([*logins, *fields, *_secrets_in(options, False)], key=len, reverse=True):
        if len(secret) > 3:
            for spelling in (secret, unquote(secret), quote(secret, safe=""), repr(secret)[1:-1]):
                message = message.replace(spelling, "***")
    return printable(message)


def _secrets_in(value: object, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, child in value.items():
            yield from _secrets_in(child, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for child in value:
            yield from _secrets_in(child, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
