"""Finds, opens and uploads the files behind fsspec URLs."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import unquote

from ..._base.concurrency import Pool
from ..files import File, Matches
from ..names import StorageOptions, is_data_folder, may_be_data
from .driver import Listing, Stat
from .file import RemoteFile, Store
from .urls import Url

_Match = tuple[Url, Stat | None, Listing | None]
"""A file with the listing that it is in, or a folder with None."""

_MAGIC = re.compile(r"[*?[]")


def open_file(url: str, storage_options: StorageOptions = None) -> File:
    parsed = Url.parse(url)
    storage = Store(parsed, storage_options)
    if not (stat := _stat(storage, parsed)):
        raise FileNotFoundError(f"{parsed!r}: expected a file, found a folder")
    return RemoteFile(storage, parsed, stat)


def exists(url: str, storage_options: StorageOptions = None) -> bool:
    """Whether a file, rather than a folder or nothing, is there."""
    try:
        return bool(open_file(url, storage_options))
    except FileNotFoundError:
        return False


def check_writable(url: str, storage_options: StorageOptions = None) -> None:
    """Raises what can be known without a request, so that a writer fails before the work."""
    parsed = Url.parse(url)
    if parsed.is_http:
        raise ValueError(f"{parsed!r}: HTTP is read-only; write to a store's own URL, such as s3://")
    Store(parsed, storage_options)


def upload(local_path: str, url: str, storage_options: StorageOptions = None) -> None:
    """The file appears whole or not at all."""
    check_writable(url, storage_options)
    parsed = Url.parse(url)
    Store(parsed, storage_options).request(parsed, lambda driver: driver.upload(local_path, parsed))


def remove(url: str, storage_options: StorageOptions = None) -> None:
    check_writable(url, storage_options)
    parsed = Url.parse(url)
    Store(parsed, storage_options).request(parsed, lambda driver: driver.remove(parsed))


def list_names(url: str, storage_options: StorageOptions = None) -> list[str]:
    """All that is in a folder, hidden or not. One that is not there is empty."""
    parsed = Url.parse(url)
    try:
        listing = Store(parsed, storage_options).request(parsed, lambda driver: driver.list(parsed))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted([*listing.files, *listing.folders])


def list_folder(url: str, storage_options: StorageOptions = None) -> tuple[list[str], list[str]]:
    """The URLs of its files, and those of its subfolders."""
    parsed = Url.parse(url)
    listing = Store(parsed, storage_options).request(parsed, lambda driver: driver.list(parsed))
    files, folders = ([parsed.child(name).text for name in sorted(names)] for names in listing)
    return files, folders


def match(url: str, storage_options: StorageOptions = None) -> Matches:
    """The file at this URL, else what is in that folder, else what matches it as a glob."""
    parsed = Url.parse(url)
    storage = Store(parsed, storage_options)
    failure: OSError | None = None
    is_folder = not parsed.is_http  # In a bucket, only a listing tells.
    try:
        if stat := _stat(storage, parsed):
            return Matches("file", [RemoteFile(storage, parsed, stat)], [])
        is_folder = True
    except FileNotFoundError:
        pass
    except PermissionError as error:  # S3 may forbid asking for a missing key, yet allow a listing.
        failure = error
    matches = list(_matches(storage, parsed, ["*"])) if is_folder else []
    host, *parts = parsed.path.rstrip("/").split("/")
    if not parsed.is_http:
        host, parts = "", [host, *parts]
    first = next((n for n, part in enumerate(parts) if _MAGIC.search(part)), None)
    if is_glob := not matches and first is not None:
        root = parsed._replace(path="/".join([host] * bool(host) + parts[:first]))
        matches = list(_matches(storage, root, parts[first:]))
    if failure and not matches:
        raise failure
    folders = {url for url, _, siblings in matches if siblings is None}
    unique = {each[0]: each for each in matches if each[2] is not None}
    matches = sorted(unique.values(), key=lambda each: _plain(each[0], each[0].path))
    with Pool(16, "find") as pool:
        unknown = [url for url, stat, _ in matches if not stat]
        stats = dict(zip(unknown, pool.map(partial(_stat, storage), unknown)))
    files: list[File] = [
        RemoteFile(storage, url, known, siblings)
        for url, stat, siblings in matches
        if (known := stat or stats[url])
    ]
    folders.update(url for url in unknown if not stats[url])  # Some index pages do not mark them.
    return Matches("glob" if is_glob else "folder", files, sorted(url.text for url in folders))


def walk_files(url: str, storage_options: StorageOptions = None) -> Iterator[tuple[str, File]]:
    """Every file under a folder that is not hidden, with its path from there, in sorted order."""
    parsed = Url.parse(url)
    return _walk(Store(parsed, storage_options), parsed)


def _walk(storage: Store, folder: Url) -> Iterator[tuple[str, File]]:
    try:
        listing = storage.request(folder, lambda driver: driver.list(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in sorted(name for name in {*listing.files, *listing.folders} if not name.startswith(".")):
        url, plain = folder.child(name), _plain(folder, name)
        if stat := name in listing.files and (listing.files[name] or _stat(storage, url)):
            yield plain, RemoteFile(storage, url, stat, listing)
        if not stat or name in listing.folders:
            yield from ((f"{plain}/{inner}", file) for inner, file in _walk(storage, url))


def _stat(storage: Store, url: Url) -> Stat | None:
    return storage.request(url, lambda driver: driver.stat(url))


def _matches(storage: Store, folder: Url, patterns: list[str]) -> Iterator[_Match]:
    """Not fsspec's `glob`, which silently leaves out any folder whose listing fails."""
    pattern, *rest = patterns
    if rest and not _MAGIC.search(pattern):
        yield from _matches(storage, folder.child(pattern), rest)
        return
    try:
        listing = storage.request(folder, lambda driver: driver.list(folder))
    except (FileNotFoundError, NotADirectoryError):
        return

    def fits(name: str) -> bool:
        return not name.startswith(".") and fnmatchcase(_plain(folder, name), _plain(folder, pattern))

    if pattern == "**" and rest:
        yield from _matches(storage, folder, rest)
    if pattern == "**" or rest:
        folders = listing.folders
        if folder.is_http and not folders:  # Some index pages do not mark them.
            folders = [name for name in filter(fits, listing.files) if not _stat(storage, folder.child(name))]
        for name in filter(fits, filter(is_data_folder, folders)):
            yield from _matches(storage, folder.child(name), patterns if pattern == "**" else rest)
    if not rest:
        yield from ((folder.child(name), None, None) for name in filter(fits, listing.folders))
        for name, stat in listing.files.items():
            if fits(name) and may_be_data(name):
                yield folder.child(name), stat, listing


def _plain(url: Url, text: str) -> str:
    return unquote(text) if url.is_http else text
