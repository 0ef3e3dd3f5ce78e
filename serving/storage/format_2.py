"""Conversion of a format 2 pool's labels and open audit to the annotation log of format 3."""

import sqlite3

import numpy as np

UNKNOWN_DIGEST = "unknown"  # of a converted step that may have come from any file

# Each former label becomes an event, so that importing an old file restores none of them. A `clear` follows,
# and then each annotator's current opinion, the one that counts last. A step's number is its one event's.
_LABELS = f"""
CREATE TEMP TABLE names (class_id INTEGER PRIMARY KEY, name TEXT UNIQUE);
INSERT INTO names (name)
    SELECT label FROM history WHERE label IS NOT NULL UNION SELECT label FROM opinions
    UNION SELECT label FROM images WHERE label IS NOT NULL
    UNION SELECT label FROM frozen UNION SELECT answer FROM frozen WHERE answer IS NOT NULL;

CREATE TEMP TABLE converted (
    sequence INTEGER PRIMARY KEY, kind, row, class_id, method, name, annotator, time
);
INSERT INTO converted SELECT NULL, 'declare', NULL, class_id, '', name, '', strftime('%s') FROM names;
INSERT INTO converted
    SELECT NULL, 'yes', row, names.class_id, method, NULL, annotator, time
    FROM history JOIN images USING (id) JOIN names ON name = history.label
    WHERE history.label IS NOT images.label ORDER BY sequence;
INSERT INTO converted
    SELECT DISTINCT NULL, 'clear', row, NULL, '', NULL, '', strftime('%s') FROM converted WHERE kind = 'yes';
INSERT INTO converted
    SELECT NULL, 'yes', row, names.class_id, method, NULL, annotator, time
    FROM opinions JOIN images USING (row) JOIN names ON name = opinions.label
    WHERE images.label IS NOT NULL ORDER BY row, opinions.label = images.label, time;
INSERT INTO converted
    SELECT NULL, 'skip', row, NULL, '', NULL, '', strftime('%s') FROM images
    WHERE skipped OR 'imported a skip of ' || id IN writes;
INSERT INTO converted
    SELECT NULL, 'unskip', row, NULL, '', NULL, '', strftime('%s') FROM converted JOIN images USING (row)
    WHERE kind = 'skip' AND NOT skipped;

INSERT INTO steps (step, annotator, time, source_digest)
    SELECT sequence, annotator, time,
        iif(kind = 'yes' AND method NOT IN ('picked', 'bulk'), '{UNKNOWN_DIGEST}', '')
    FROM converted;
INSERT INTO events SELECT sequence, sequence, kind, row, class_id, method, name, NULL FROM converted;
DROP TABLE converted;

UPDATE images SET annotated = 1 WHERE row IN (SELECT row FROM events);
UPDATE images SET class_id = (SELECT class_id FROM names WHERE name = label) WHERE label IS NOT NULL;
UPDATE images SET
    (label_event, verified) = (
        SELECT sequence, method IN ('picked', 'audited') FROM events
        WHERE events.row = images.row AND +events.class_id = images.class_id ORDER BY 2 DESC, 1 DESC
    ),
    dissent = (
        SELECT nullif(json_group_object(annotator, class_id), '{{}}') FROM opinions JOIN names ON name = label
        WHERE opinions.row = images.row AND opinions.label != images.label
    )
    WHERE label IS NOT NULL;

INSERT INTO draws (stratum, position, row, is_void, last_answer)
    SELECT 0, row_number() OVER (ORDER BY position) - 1, row, absent, names.class_id
    FROM frozen LEFT JOIN names ON name = answer AND row NOT IN (SELECT row FROM images)
    WHERE position <= (SELECT drawn FROM audits ORDER BY number DESC) ORDER BY position;

-- An item that was missing at its turn has not been sampled, so it counts as a later arrival.
UPDATE images SET arrival = 2, revision = 2 WHERE row IN (SELECT row FROM draws WHERE is_void);
UPDATE pool SET revision = 2, label_revision = 2 WHERE EXISTS (SELECT 1 FROM draws WHERE is_void);
UPDATE images SET unlisted = outside;
"""
_FROZEN = "SELECT row, class_id, 1 - confidence FROM frozen JOIN names ON name = label ORDER BY position"


def convert_format_2(connection: sqlite3.Connection) -> None:
    """Fill format 3's tables and derived columns from format 2's, which must both exist."""
    connection.executescript(_LABELS)
    frozen = np.fromiter(connection.execute(_FROZEN), [("row", "<i8"), ("class_id", "<i4"), ("risk", "<f4")])
    if len(frozen):
        columns = [frozen[name].tobytes() for name in ("row", "class_id", "risk")]
        connection.execute("INSERT INTO strata VALUES (0, 1, ?, ?, ?)", columns)
    connection.execute("DROP TABLE names")
