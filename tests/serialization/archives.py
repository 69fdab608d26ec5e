"""Editing a model file, as corruption or another release would."""

import json
from hashlib import sha256
from zipfile import ZIP_DEFLATED, ZipFile


def rewrite_archive(source, target, edit_tree=lambda text: text, **manifest):
    """Write `source` to `target` with an edited tree or manifest, and matching checksums."""
    with ZipFile(source) as original:
        entries = {
            "model.json": edit_tree(original.read("model.json").decode()).encode(),
            "arrays.bin": original.read("arrays.bin"),
        }
        checksums = {name: sha256(data).hexdigest() for name, data in entries.items()}
        manifest = json.loads(original.read("manifest.json")) | {"sha256": checksums} | manifest
    with ZipFile(target, "w", ZIP_DEFLATED) as archive:
        for name, data in (entries | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return target
