"""Listing the image files in a directory."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from manyfit.errors import InputError

# Pillow cannot decode the last group. It is listed so that such files are rejected, not skipped.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
    | {".heic", ".heif", ".jxl"}
)
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"}
_MAX_LISTED_PATHS = 5


@dataclass(frozen=True)
class ImageListing:
    """The contents of `directory` at any depth, as sorted relative POSIX paths."""

    directory: Path
    images: list[str]
    other_files: list[str]
    subdirectories: list[str]  # each ends with "/"


def list_images(path: Path) -> ImageListing:
    """List a directory recursively, without hidden files. A file is listed whatever its suffix."""
    if path.is_file():
        return ImageListing(path.parent, [path.name], [], [])
    try:
        entries = sorted(_walk_directory(path, "", frozenset()))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    files = [entry for entry in entries if not entry.endswith("/")]
    subdirectories = [entry for entry in entries if entry.endswith("/")]
    images = [file for file in files if Path(file).suffix.lower() in IMAGE_SUFFIXES]
    return ImageListing(path, images, sorted(set(files) - set(images)), subdirectories)


def format_path(file: str) -> str:
    """Return `file` as text that is valid UTF-8, even if its bytes are in another encoding."""
    return os.fsencode(file).decode(errors="backslashreplace")


def format_paths(files: Sequence[str]) -> str:
    """Return the first few of `files`, and the number of the others."""
    omitted_count = len(files) - _MAX_LISTED_PATHS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(format_path, files[:_MAX_LISTED_PATHS])) + suffix


def get_class_name(file: str) -> str:
    """Return the first component of `file` in NFC form: macOS and Linux differ on accents."""
    return unicodedata.normalize("NFC", format_path(file.partition("/")[0]))


def raise_for_unreadable(directory: Path, errors: Sequence[tuple[str, InputError]]) -> None:
    """Raise one `InputError` that names every (file, error) pair, if there are any."""
    if errors:
        count = "1 image" if len(errors) == 1 else f"{len(errors)} images"
        lines = "".join(f"\n  {format_path(file)}: {error}" for file, error in errors)
        raise InputError(f"{directory}: cannot read {count}; remove, resize or convert:{lines}")


def _walk_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (resolved := directory.resolve()) in ancestors:  # a cycle of symbolic links
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_NAMES:
                continue
            if entry.is_dir():
                yield (child := f"{prefix}{entry.name}/")
                yield from _walk_directory(Path(entry), child, ancestors | {resolved})
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name
