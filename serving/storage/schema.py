"""A pool's schema. A new file and an old one reach the current format by the same migrations."""

import sqlite3

from sdk.core.labels import RENAMED, normalize_label
from serving.storage.format_2 import convert_format_2

_FORMAT_1 = """
CREATE TABLE pool (
    name TEXT NOT NULL,
    space TEXT NOT NULL,
    views INTEGER NOT NULL,
    width INTEGER NOT NULL,
    next_space TEXT,                    -- set while the images are being embedded again
    size INTEGER NOT NULL DEFAULT 0,
    revision BLOB NOT NULL DEFAULT (randomblob(16))  -- changes with the embeddings
);
CREATE TABLE images (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    digest BLOB,                        -- SHA-256 of the file, or NULL if it came as an embedding
    key INTEGER,                        -- a hash of its embedding, or NULL if it has none in `space`
    label TEXT,
    skipped INTEGER NOT NULL DEFAULT 0,
    reserved_until REAL
);
CREATE INDEX labelled ON images (row, label) WHERE label IS NOT NULL;
CREATE INDEX skipped ON images (row) WHERE skipped;
CREATE INDEX reserved ON images (reserved_until) WHERE reserved_until IS NOT NULL;
CREATE TABLE vectors (row INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, vector BLOB NOT NULL);
CREATE TABLE next_vectors (
    row INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, key INTEGER NOT NULL, vector BLOB NOT NULL
);
CREATE TABLE history (                  -- only ever appended to
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL, label TEXT, annotator TEXT NOT NULL, time REAL NOT NULL
);
CREATE TABLE writes (request_id TEXT PRIMARY KEY) WITHOUT ROWID
"""

# Adds label provenance, normalised class names, audits, and one intensity range for high-bit-depth images.
_FORMAT_2 = f"""
ALTER TABLE pool ADD COLUMN levels TEXT NOT NULL DEFAULT '{{}}';  -- as JSON
ALTER TABLE pool ADD COLUMN next_levels TEXT;
ALTER TABLE pool ADD COLUMN tiles INTEGER NOT NULL DEFAULT 0;  -- the side of those that a folder is cut into
ALTER TABLE pool ADD COLUMN bundle TEXT;  -- the model that a job file was last used with, from its folder
ALTER TABLE pool ADD COLUMN backbone TEXT;
ALTER TABLE pool ADD COLUMN whole INTEGER NOT NULL DEFAULT 1;  -- 0 while it holds only part of its folder
UPDATE pool SET levels = '{{"per_image": true}}', next_levels = '{{"per_image": true}}'
    WHERE space NOT LIKE 'own/%';
CREATE TABLE estimates (labels INTEGER PRIMARY KEY, accuracy REAL NOT NULL);
ALTER TABLE history ADD COLUMN method TEXT NOT NULL DEFAULT '';
CREATE INDEX classes ON images (label) WHERE label IS NOT NULL;
CREATE TABLE opinions (                 -- each annotator's last word on each labelled image
    row INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    annotator TEXT NOT NULL,
    label TEXT NOT NULL,
    method TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (row, annotator)
) WITHOUT ROWID;
ALTER TABLE images ADD COLUMN outside INTEGER NOT NULL DEFAULT 0;  -- an example, and no part of the results
CREATE TABLE audits (
    number INTEGER PRIMARY KEY,
    started REAL NOT NULL,
    last_row INTEGER NOT NULL,          -- images added later are not covered
    drawn INTEGER NOT NULL DEFAULT 0,   -- the last position that has been
    low REAL                            -- the bound that it ended with, or NULL while it is open
);
CREATE TABLE frozen (
    position INTEGER PRIMARY KEY,
    row INTEGER NOT NULL UNIQUE,        -- which may have left `images` since
    label TEXT NOT NULL,
    confidence REAL NOT NULL,
    answer TEXT,                        -- a person's single label
    absent INTEGER NOT NULL DEFAULT 0   -- whether it had been removed when its turn came
);
INSERT OR REPLACE INTO opinions
    SELECT row, annotator, tidy(history.label), '', time
    FROM history JOIN images USING (id)
    LEFT JOIN (SELECT id, max(sequence) AS removal FROM history WHERE label IS NULL GROUP BY id) USING (id)
    WHERE images.label IS NOT NULL AND sequence > ifnull(removal, 0) ORDER BY sequence;
INSERT INTO history (id, label, annotator, time, method)
    SELECT id, tidy(label), '', strftime('%s'), '{RENAMED}'
    FROM images WHERE label IS NOT NULL AND label != tidy(label);
UPDATE images SET label = tidy(label) WHERE label IS NOT NULL AND label != tidy(label)
"""

# The annotation log, which replaces `opinions` and `images.label`, and audits that can grow.
_FORMAT_3_TABLES = """
ALTER TABLE pool RENAME COLUMN revision TO uid;
ALTER TABLE pool DROP COLUMN size;
ALTER TABLE pool ADD COLUMN revision INTEGER NOT NULL DEFAULT 1;
ALTER TABLE pool ADD COLUMN reset_revision INTEGER NOT NULL DEFAULT 0;  -- see the .proto
ALTER TABLE pool ADD COLUMN label_revision INTEGER NOT NULL DEFAULT 0;  -- of the last step that gave a label

-- The log. Rows are only appended, and only `is_revoked` is ever updated.
CREATE TABLE steps (
    step INTEGER PRIMARY KEY,
    annotator TEXT NOT NULL,
    client_id TEXT NOT NULL DEFAULT '',
    time REAL NOT NULL,
    source TEXT NOT NULL DEFAULT '',        -- the path of the imported file
    source_digest TEXT NOT NULL DEFAULT '', -- a hash of its rows
    description TEXT NOT NULL DEFAULT '',   -- empty if the step cannot be revoked
    is_revoked INTEGER NOT NULL DEFAULT 0   -- derived from the `revoke` events
);
CREATE INDEX revocable_steps ON steps (annotator) WHERE description != '' AND NOT is_revoked;
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    step INTEGER NOT NULL REFERENCES steps,
    kind TEXT NOT NULL,
    row INTEGER,                            -- one content of one item, which may have left `images`
    class_id INTEGER,
    method TEXT NOT NULL DEFAULT '',
    name TEXT,                              -- of `declare` and `rename`
    revoked_step INTEGER                    -- of `revoke`
);
CREATE INDEX events_by_step ON events (step);
CREATE INDEX events_by_row ON events (row) WHERE row IS NOT NULL;
CREATE INDEX events_by_class ON events (class_id) WHERE row IS NOT NULL;
CREATE INDEX class_events ON events (sequence) WHERE name IS NOT NULL;

-- Derived from the log, as `skipped` is.
ALTER TABLE images ADD COLUMN class_id INTEGER;
ALTER TABLE images ADD COLUMN label_event INTEGER;  -- the event that gave the label
ALTER TABLE images ADD COLUMN verified INTEGER NOT NULL DEFAULT 0;
ALTER TABLE images ADD COLUMN dissent TEXT;         -- JSON: class ids by annotator
ALTER TABLE images ADD COLUMN rejected TEXT;        -- JSON: class ids
ALTER TABLE images ADD COLUMN annotated INTEGER NOT NULL DEFAULT 0;  -- whether it has any event

ALTER TABLE images ADD COLUMN revision INTEGER NOT NULL DEFAULT 1;   -- of its last change
ALTER TABLE images ADD COLUMN arrival INTEGER NOT NULL DEFAULT 0;    -- the revision that added it, or 0
ALTER TABLE images ADD COLUMN replacement INTEGER NOT NULL DEFAULT 0;  -- the revision that reused its id
ALTER TABLE images ADD COLUMN unlisted INTEGER NOT NULL DEFAULT 0;   -- outside, though its file is present
CREATE TABLE former_ids (id TEXT, row INTEGER, PRIMARY KEY (id, row)) WITHOUT ROWID;  -- of moved files
CREATE TABLE removed_images (
    row INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    id TEXT,                                -- set if its annotations return when this content does
    digest BLOB
);
CREATE INDEX removed_by_revision ON removed_images (revision);
CREATE INDEX removed_by_id ON removed_images (id) WHERE id IS NOT NULL;
CREATE TABLE reservations (
    row INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE,
    holder TEXT NOT NULL,
    expiry REAL NOT NULL,
    ended_by INTEGER                        -- the step that answered it, until that is revoked
);
CREATE INDEX reservations_by_expiry ON reservations (expiry);
CREATE TABLE replies (request_id TEXT PRIMARY KEY, time REAL NOT NULL, reply BLOB NOT NULL);
CREATE INDEX replies_by_time ON replies (time);

-- The open audit. A stratum is the items of one freeze, as parallel arrays in the order of their draws.
CREATE TABLE strata (
    stratum INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    rows BLOB NOT NULL,                     -- int64
    class_ids BLOB NOT NULL,                -- int32
    risks BLOB NOT NULL                     -- float32
);
CREATE TABLE draws (
    number INTEGER PRIMARY KEY,
    stratum INTEGER NOT NULL,
    position INTEGER NOT NULL,
    row INTEGER NOT NULL,
    is_void INTEGER NOT NULL DEFAULT 0,     -- the item had left its stratum before its turn
    is_prefetched INTEGER NOT NULL DEFAULT 0,
    last_answer INTEGER                     -- its verified class when it left `images`
);
CREATE INDEX draws_by_row ON draws (row);
"""

_FORMAT_3_CLEANUP = """
INSERT INTO reservations SELECT row, '', reserved_until, NULL FROM images WHERE reserved_until IS NOT NULL;
DROP TABLE opinions;
DROP TABLE frozen;
DROP INDEX labelled;
DROP INDEX classes;
DROP INDEX reserved;
ALTER TABLE images DROP COLUMN label;
ALTER TABLE images DROP COLUMN reserved_until;
ALTER TABLE audits DROP COLUMN last_row;
CREATE INDEX images_by_revision ON images (revision);
CREATE INDEX images_by_class ON images (class_id, outside) WHERE class_id IS NOT NULL;
CREATE INDEX labelled ON images (row) WHERE class_id IS NOT NULL;

-- So that describing a pool takes no longer as it grows. Unlabelled items have the class id 0.
CREATE TABLE counts (
    class_id INTEGER, outside INTEGER, count INTEGER NOT NULL, PRIMARY KEY (class_id, outside)
) WITHOUT ROWID;
INSERT INTO counts SELECT ifnull(class_id, 0), outside, count() FROM images GROUP BY 1, 2;
CREATE TRIGGER count_insert AFTER INSERT ON images BEGIN
    INSERT INTO counts VALUES (ifnull(new.class_id, 0), new.outside, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_delete AFTER DELETE ON images BEGIN
    UPDATE counts SET count = count - 1 WHERE (class_id, outside) = (ifnull(old.class_id, 0), old.outside);
END;
CREATE TRIGGER count_update AFTER UPDATE OF class_id, outside ON images BEGIN
    UPDATE counts SET count = count - 1 WHERE (class_id, outside) = (ifnull(old.class_id, 0), old.outside);
    INSERT INTO counts VALUES (ifnull(new.class_id, 0), new.outside, 1)
        ON CONFLICT DO UPDATE SET count = count + 1;
END;
"""

# Metadata, groups and tags.
_FORMAT_3_ADDITIONS = """
ALTER TABLE pool ADD COLUMN metadata_revision INTEGER NOT NULL DEFAULT 0;  -- of the last change of a value
ALTER TABLE pool ADD COLUMN group_key TEXT NOT NULL DEFAULT '';
ALTER TABLE pool ADD COLUMN frame_rate REAL NOT NULL DEFAULT 0;  -- at which a job samples its videos
ALTER TABLE pool ADD COLUMN multi_label INTEGER NOT NULL DEFAULT 0;
CREATE TABLE metadata (
    row INTEGER NOT NULL REFERENCES images ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,                    -- JSON
    PRIMARY KEY (row, key)
) WITHOUT ROWID;
CREATE INDEX metadata_by_value ON metadata (key, value);

ALTER TABLE events ADD COLUMN origin INTEGER;  -- the row of the group's member that was given this answer
ALTER TABLE images ADD COLUMN origin INTEGER;  -- derived: that of its latest answer
ALTER TABLE images ADD COLUMN tags TEXT;       -- derived, as JSON: the class ids that are present

CREATE TABLE tag_counts (
    class_id INTEGER, outside INTEGER, count INTEGER NOT NULL, PRIMARY KEY (class_id, outside)
) WITHOUT ROWID;
CREATE TRIGGER tag_count_delete AFTER DELETE ON images WHEN old.tags IS NOT NULL BEGIN
    UPDATE tag_counts SET count = count - 1
        WHERE outside = old.outside AND class_id IN (SELECT value FROM json_each(old.tags));
END;
CREATE TRIGGER tag_count_update AFTER UPDATE OF tags, outside ON images
WHEN ifnull(old.tags, new.tags) IS NOT NULL BEGIN
    UPDATE tag_counts SET count = count - 1
        WHERE outside = old.outside AND class_id IN (SELECT value FROM json_each(old.tags));
    INSERT INTO tag_counts SELECT value, new.outside, 1 FROM json_each(new.tags) WHERE true
        ON CONFLICT DO UPDATE SET count = count + 1;
END;
-- JSON: lists of tags' class ids. In a multi-label pool, a stratum's `class_ids` count these from 1.
ALTER TABLE strata ADD COLUMN tag_sets TEXT NOT NULL DEFAULT '[]';
ALTER TABLE strata ADD COLUMN tag_count INTEGER NOT NULL DEFAULT 0;  -- the pool's, when it was frozen
"""


def _migrate_to_format_1(connection: sqlite3.Connection) -> None:
    connection.executescript(_FORMAT_1)


def _migrate_to_format_2(connection: sqlite3.Connection) -> None:
    connection.create_function(
        "tidy", 1, lambda label: label and (normalize_label(label) or label), deterministic=True
    )
    connection.executescript(_FORMAT_2)


def _migrate_to_format_3(connection: sqlite3.Connection) -> None:
    connection.executescript(_FORMAT_3_TABLES)
    convert_format_2(connection)
    connection.executescript(_FORMAT_3_CLEANUP)
    connection.executescript(_FORMAT_3_ADDITIONS)


_MIGRATIONS = _migrate_to_format_1, _migrate_to_format_2, _migrate_to_format_3
FORMAT = len(_MIGRATIONS)


def read_format(connection: sqlite3.Connection) -> int:
    """Return the file's format version, or 0 if it holds no pool."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate_schema(connection: sqlite3.Connection) -> None:
    """Migrate to `FORMAT`. Call it in a transaction, so that a crash or a full disk leaves the old format."""
    for migrate in _MIGRATIONS[read_format(connection) :]:
        migrate(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT}")
