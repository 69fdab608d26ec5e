"""Recognizing train/, val/ and test/ directories, and choosing the training and test images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from manyfit.errors import InputError
from manyfit.inputs.images import ImageListing, format_paths, get_class_name, list_images


class SplitRole(StrEnum):
    """The purpose of a directory in a predefined split. Values are patterns for its name."""

    TRAIN = "train(ing)?"
    VALIDATION = "val(id(ation|ate)?)?|dev|eval(uation)?"
    TEST = "test(ing)?"


@dataclass(frozen=True)
class ImageSelection:
    """The directories under `listing.directory` whose subdirectories are classes."""

    listing: ImageListing
    prefixes: Sequence[str]  # such as "train/"; "" is the directory itself
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def get_labels(self) -> dict[str, str]:
        """Return the class of each image that is inside a class directory, by relative path."""
        return {
            file: get_class_name(name)
            for prefix in self.prefixes
            for file in self.listing.images
            if file.startswith(prefix) and "/" in (name := file.removeprefix(prefix))
        }


def parse_split_role(directory_name: str) -> SplitRole | None:
    """Return the role that a name such as "Train", "test_set", "seg_test" or "val2017" denotes."""
    for role in SplitRole:
        pattern = rf"(.*[-_ ])?({role})([-_ ]?(set|data|dataset|images|\d+))?"
        if re.fullmatch(pattern, directory_name, re.IGNORECASE):
            return role
    return None


def select_images(
    directory: Path, test_directory: Path | None = None, *, resplit: bool = False
) -> tuple[ImageSelection, ImageSelection | None]:
    """Choose the training images, and the test images if they are predefined.

    In a predefined split, test/ is never trained on. The test set is `test_directory`; or, with
    `resplit`, left to the caller; or test/ if it is labeled; or else val/. A val/ that is not the
    test set is training data, since the methods cross-validate internally.

    Parameters
    ----------
    directory : Path
        Has one subdirectory for each class, or is a predefined split of such directories.
    test_directory : Path, optional
        The same for the test images.
    resplit : bool
        Whether the caller draws its own test set from the training images.
    """
    listing = list_images(directory)
    test = _select_test_images(list_images(test_directory)) if test_directory else None
    if not (splits := _find_splits(listing)):
        return ImageSelection(listing, [""]), test

    if test is not None:
        test_source = f"those in {test_directory}"
    elif not resplit and (prefixes := splits[SplitRole.TEST] or splits[SplitRole.VALIDATION]):
        test, test_source = ImageSelection(listing, prefixes), format_paths(prefixes)
    else:
        test_source = "a held-out part of them"
    test_paths = (
        [(test.listing.directory / name).resolve() for name in test.prefixes] if test else []
    )
    validation_prefixes = [
        prefix
        for prefix in splits[SplitRole.VALIDATION]
        if not any(map((directory / prefix).resolve().is_relative_to, test_paths))
    ]
    train_prefixes = splits[SplitRole.TRAIN] + validation_prefixes
    notes = [
        f"Found a predefined split: the training images are {format_paths(train_prefixes)}, "
        f"and the test images are {test_source}."
    ]
    used_prefixes = train_prefixes + splits[SplitRole.VALIDATION]
    warnings = []
    for prefix in _list_image_directories(listing):
        is_tested = any(path.is_relative_to((directory / prefix).resolve()) for path in test_paths)
        if is_tested or any(used.startswith(prefix) for used in used_prefixes):
            continue
        if parse_split_role(prefix[:-1]) is None:
            warnings.append(f"Ignored {format_paths([prefix])}, which is not part of the split.")
        elif any(labeled.startswith(prefix) for labeled in splits[SplitRole.TEST]):
            notes.append(f"Ignored {format_paths([prefix])}, which is never trained on.")
        else:
            notes.append(
                f"Ignored {format_paths([prefix])}, which has no subdirectory named after a "
                "training class; manyfit predict can label its images."
            )
    return ImageSelection(listing, train_prefixes, notes, warnings), test


def _select_test_images(listing: ImageListing) -> ImageSelection:
    if not (splits := _find_splits(listing)):
        return ImageSelection(listing, [""])
    if not (prefixes := splits[SplitRole.TEST] or splits[SplitRole.VALIDATION]):
        raise InputError(
            f"{listing.directory}: it has training images, but no labeled test/ or val/; pass "
            "--test a directory with one subdirectory for each class"
        )
    return ImageSelection(listing, prefixes)


def _find_splits(listing: ImageListing) -> dict[SplitRole, list[str]] | None:
    """Return the labeled directories of each role, or None if the directories are classes.

    A class may be called "train". That name denotes a split only if the directory has class
    subdirectories, and either has a val/ or test/ beside it or is the only one with images.
    """
    roles = {prefix: parse_split_role(prefix[:-1]) for prefix in _list_image_directories(listing)}
    splits: dict[SplitRole, list[str]] = {role: [] for role in SplitRole}
    classes = {}
    for prefix, role in roles.items():
        if role is not None:
            # Archives are often extracted as train/train/CLASS.
            if _list_image_directories(listing, prefix) == [prefix * 2]:
                prefix *= 2
            if labels := ImageSelection(listing, [prefix]).get_labels():
                splits[role].append(prefix)
                classes[prefix] = set(labels.values())
    distinct_roles = set(roles.values())
    is_split = len(distinct_roles - {None}) > 1
    if not splits[SplitRole.TRAIN]:
        if is_split and None not in distinct_roles:
            raise InputError(
                f"{listing.directory}: {format_paths(list(roles))} look like a predefined split, "
                "but there is no train/ with one subdirectory for each class; arrange the images "
                "as train/CLASS/IMAGE, or rename these directories if they are classes"
            )
        return None
    if not is_split and None in distinct_roles:
        return None
    train_classes = set().union(*(classes[prefix] for prefix in splits[SplitRole.TRAIN]))
    # A directory such as test/unknown/ or val/images/ holds unlabeled images.
    return {
        role: [prefix for prefix in prefixes if classes[prefix] & train_classes]
        for role, prefixes in splits.items()
    }


def _list_image_directories(listing: ImageListing, prefix: str = "") -> list[str]:
    """Return the directories directly under `prefix` that contain images at any depth."""
    names = (file.removeprefix(prefix) for file in listing.images if file.startswith(prefix))
    return sorted({f"{prefix}{name.partition('/')[0]}/" for name in names if "/" in name})
