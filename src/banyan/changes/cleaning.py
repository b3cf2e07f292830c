"""Removing from a project's store all that only deleted or pruned trees needed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from banyan.changes import last_seen, survey
from banyan.changes.git import CheckpointError
from banyan.changes.steps import load
from banyan.changes.store import COMMIT, Entry, Place, Store


def keep_only(folder: Path, checkpoints: Iterable[bytes], batches: Iterable[bytes]) -> None:
    with Place(folder, folder).opened() as store:
        records, listings, entries = set(batches), set(checkpoints), set[Entry]()
        for batch in records:
            entries.update(side for step in load(store, batch) for side in step.sides)
        while listings := listings - records:
            records |= listings
            inside = {entry for key in listings for entry in store.listing(key).values()}
            listings = {each.content for each in inside if each.is_folder and each.is_saved}
            entries |= inside
        saved = {each for each in entries if each.is_saved and not each.is_folder}
        contents = {each.content for each in saved}
        store.db.execute("PRAGMA secure_delete = ON")
        last_seen.forget(store, b"/")
        survey.forget_all(store)
        unwanted = {key for (key,) in store.db.execute("SELECT id FROM records")} - records
        store.db.executemany("DELETE FROM records WHERE id = ?", zip(unwanted))
        unwanted = set(store.saved_later.values()) - contents
        store.db.executemany("DELETE FROM saved_later WHERE content = ?", zip(unwanted))
        store.commit()
        _repack(store, saved)


def _repack(store: Store, entries: set[Entry]) -> None:
    """What is still linked to the user's repository takes no space of its own, and stays as it is."""
    files = [each for each in store.objects.glob("*/*") if each.is_file()]
    shared = {each.with_suffix("") for each in files if each.stat().st_nlink > 1}
    ids = {each.content for each in entries if each.mode != COMMIT}
    with suppress(CheckpointError):  # A shallow clone's history cannot be walked.
        tips = b"\n".join({each.content for each in entries if each.mode == COMMIT})
        flags = "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin"
        ids.update(store.git("rev-list", *flags, input=tips).split())
    ids -= {os.fsencode(each.parent.name + each.name) for each in shared}
    lines = store.git("cat-file", "--buffer", "--batch-check=%(objectname)", input=b"\n".join(ids))
    present = b"".join(line for line in lines.splitlines(keepends=True) if b" " not in line)
    kept = [f"--keep-pack={each.name}.pack" for each in shared if each.parent.name == "pack"]
    name = store.git(
        "pack-objects", "--quiet", "--window=0", *kept, store.objects / "pack/pack", input=present
    )
    shared.add(store.objects / f"pack/pack-{name.decode().strip()}")
    for file in files:
        if file.with_suffix("") not in shared:
            file.unlink()
