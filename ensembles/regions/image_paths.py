"""Resolving the "file_name" entries of a COCO file inside the images directory."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath

from manyfit.inputs.image_layout import parse_split_role


class ImagePathResolver:
    """Finds images by name, and never substitutes a file of another directory.

    A name is relative to `directory`, but it may start with that directory's own path: with
    `directory` data/val, "val/1.jpg" is data/val/1.jpg and "train/1.jpg" is not.

    Annotation tools also write absolute paths of another machine. The leading directories that
    all of those share are taken to be `directory`, unless they identify a different one.
    """

    def __init__(self, directory: Path, file_names: Iterable[str]) -> None:
        self._directory = directory
        # Both spellings count, since the directory may be reached through a symbolic link.
        self._spellings = {directory.absolute().parts, directory.resolve().parts}
        parents = [PurePosixPath(name).parts[:-1] for name in file_names if _is_external(name)]
        levels = zip(*parents, strict=False)
        self._root_length = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))

    def resolve_path(self, file_name: str) -> Path | None:
        """Return the file that `file_name` denotes, or None if it does not exist."""
        parts = PurePosixPath(file_name).parts
        root_length = self._root_length if _is_external(file_name) else 0
        for start in range(len(parts)):
            prefix, relative_path = parts[:start], Path(*parts[start:])
            if relative_path.anchor or ".." in relative_path.parts:
                continue
            if start > root_length:
                is_match = self._ends_with(prefix[root_length:]) or self._is_same(prefix)
            else:
                is_match = not prefix or self._may_be_root(prefix)
            if is_match and (path := self._directory / relative_path).is_file():
                return path
        return None

    def _ends_with(self, names: tuple[str, ...]) -> bool:
        return any(parts[-len(names) :] == names for parts in self._spellings)

    def _is_same(self, prefix: tuple[str, ...]) -> bool:
        path = self._directory.joinpath(*prefix)
        return path.is_dir() and path.samefile(self._directory)

    def _may_be_root(self, prefix: tuple[str, ...]) -> bool:
        """Return whether `prefix` can be the location of the directory on another machine."""
        if set(prefix) == {".."} or self._is_same(prefix):
            return True
        if len(prefix) > 1 and self._directory.joinpath(*prefix).is_dir():
            return False
        # Compare the innermost directories that are named like a split, and then the names.
        expected_role = next(filter(None, map(parse_split_role, prefix[:-3:-1])), None)
        roles = {parse_split_role(name) for parts in self._spellings for name in parts[-2:]}
        if expected_role and expected_role not in roles:
            return False
        neighbors = (self._directory / prefix[-1], self._directory / ".." / prefix[-1])
        is_neighbor = len(prefix) > 1 and any(map(Path.is_dir, neighbors))
        return self._ends_with(prefix[-1:]) or not is_neighbor


def _is_external(file_name: str) -> bool:
    return bool(PureWindowsPath(file_name).anchor) or file_name.startswith("../")
