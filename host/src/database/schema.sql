-- The audit trail. `hash` chains the entries; see trail.rs.
CREATE TABLE trail (
    seq     INTEGER PRIMARY KEY,
    time_ms INTEGER NOT NULL,
    phase   TEXT NOT NULL,    -- intent, outcome or event
    action  TEXT NOT NULL,
    subject TEXT NOT NULL,
    call    INTEGER,          -- the tool call that this happened in
    intent  INTEGER,          -- for an outcome, its intent
    user    TEXT NOT NULL,
    client  TEXT NOT NULL,
    plugin  TEXT NOT NULL,
    failed  INTEGER NOT NULL,
    digest  TEXT NOT NULL,    -- of the payload, which can thus be dropped without breaking the chain
    hash    TEXT NOT NULL,
    payload TEXT              -- a JSON object
) STRICT;
CREATE INDEX trail_outcomes ON trail (intent) WHERE intent IS NOT NULL;

-- Commands whose intent has no outcome yet.
CREATE TABLE open_tasks (id TEXT PRIMARY KEY, intent INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- Lines for the next reply.
CREATE TABLE notices (key TEXT NOT NULL UNIQUE, text TEXT NOT NULL) STRICT;

CREATE TABLE store (plugin TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (plugin, key)) STRICT;

-- The host port that each sandbox port last had. `wish` is automatic, exposed or closed.
CREATE TABLE tunnels (port INTEGER PRIMARY KEY, host_port INTEGER NOT NULL, wish TEXT NOT NULL) STRICT;
