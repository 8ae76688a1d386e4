-- SQLite and PostgreSQL both run this text. Once released it must never change, since its checksum is stored.
-- Times are microseconds since the Unix epoch.

-- The executor that may write. Each of its transactions begins by checking this.
CREATE TABLE tapline_owner (term BIGINT NOT NULL);
INSERT INTO tapline_owner (term) VALUES (0);

CREATE TABLE tapline_invocations (
    id TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    -- FUNCTION, or FUNCTION:VERSION.
    name TEXT NOT NULL,
    -- waiting, running, succeeded or dead.
    state TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    accepted_at BIGINT NOT NULL,
    since BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- What the row counts against the store's limit.
    bytes BIGINT NOT NULL,
    -- A hash of the function and the caller's key, until the call has finished.
    dedup TEXT,
    reason TEXT,
    -- tapline.v1.AttemptResult and tapline.v1.AsyncCall.
    result BYTEA,
    call BYTEA NOT NULL
);
CREATE INDEX tapline_waiting ON tapline_invocations (namespace, name, since) WHERE state = 'waiting';
CREATE INDEX tapline_unfinished ON tapline_invocations (namespace, name, accepted_at)
    WHERE state IN ('waiting', 'running');
CREATE INDEX tapline_dead ON tapline_invocations (id, namespace, name) WHERE state = 'dead';
CREATE INDEX tapline_expiry ON tapline_invocations (state, expires_at);
CREATE UNIQUE INDEX tapline_dedup ON tapline_invocations (dedup) WHERE dedup IS NOT NULL;

CREATE TABLE tapline_timers (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    cron TEXT NOT NULL,
    -- The scheduled time of the last firing, or when this schedule was first seen.
    fired_until BIGINT NOT NULL,
    running_id TEXT,
    last_id TEXT,
    last_finished_at BIGINT,
    last_status BIGINT,
    last_reason TEXT,
    PRIMARY KEY (namespace, name)
);
