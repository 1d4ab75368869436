"""All that exists only to open what earlier releases stored.

Each output folder records the `REVISION` that it was started under, and keeps it when it is resumed. Stored folders
are never rewritten: they are migrated in memory, each time that a command opens one.

    records.py            rewrites an old manifest's settings and inputs, so that today's code can read them
    fixes.py              tells which stored results were affected by a bug that has since been fixed
    inputs.py             recognises an input by the fingerprint that an earlier release stored
    lineage.py            fills in the keys that an older model's codexlab.json lacks
    unlisted_contents.py  finds damage in folders whose manifests are too old to list their files' digests

Adding a setting whose default is today's behaviour needs no migration. To add a migration for any other change:

1. Raise `REVISION` below.
2. If you changed a default, or renamed or deleted a setting, write a function in records.py that edits an older
   record, and append it to `MIGRATIONS` with the new revision. If you fixed a bug that affects stored results, write a
   function in fixes.py that recognises an affected folder, and append it to `FIXES` with the new revision.
3. Test it in tests/releases/, which holds folders that each release wrote. Those are never made again.
4. Tell users in CHANGELOG.md.
"""

# A folder that records no revision has revision 0.
REVISION = 12
