\echo Use "CREATE EXTENSION mdm_events" to load this file. \quit

-- A schema's owner can replace what is in it, and may have put objects there for this script to run into.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper FROM pg_catalog.pg_namespace n
            JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
            WHERE n.nspname OPERATOR(pg_catalog.=) 'mdm_events') THEN
        RAISE 'schema "mdm_events" must belong to a superuser'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Drop or rename the schema, or change its owner.';
    END IF;
END
$$;

-- Configuration. It is dumped, and read only through the views.
--
-- Capture reads the user_catalog_tables as of each change. Vacuum keeps their old rows for that, but not
-- their old TOAST rows, so each column that capture reads is stored PLAIN.
-- Columns are named, not numbered, because a restore renumbers them. A rename updates the names here.

CREATE SEQUENCE mdm_events.object_id AS integer;

CREATE TABLE mdm_events.entity (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    source regclass NOT NULL UNIQUE,
    defined boolean NOT NULL DEFAULT false,
    name text NOT NULL,
    layer text NOT NULL DEFAULT 'instance',
    master_view text,
    key text[],
    meta_names text[] NOT NULL DEFAULT '{}',
    meta_columns text[] NOT NULL DEFAULT '{}',
    on_truncate text NOT NULL DEFAULT 'rows',
    options jsonb NOT NULL DEFAULT '{}'
) WITH (user_catalog_table);
ALTER TABLE mdm_events.entity
    ALTER name SET STORAGE PLAIN, ALTER layer SET STORAGE PLAIN, ALTER master_view SET STORAGE PLAIN,
    ALTER key SET STORAGE PLAIN, ALTER meta_names SET STORAGE PLAIN, ALTER meta_columns SET STORAGE PLAIN,
    ALTER on_truncate SET STORAGE PLAIN;

CREATE TABLE mdm_events.handler (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    description text,
    enabled boolean NOT NULL,
    streaming boolean NOT NULL,
    max_wait interval NOT NULL,
    batch_size integer NOT NULL,
    scopes text[],
    hard_delete text NOT NULL,
    retention interval NOT NULL
) WITH (user_catalog_table);
ALTER TABLE mdm_events.handler
    ALTER name SET STORAGE PLAIN, ALTER scopes SET STORAGE PLAIN, ALTER hard_delete SET STORAGE PLAIN;

CREATE TABLE mdm_events.watched (
    handler_id integer REFERENCES mdm_events.handler ON DELETE CASCADE,
    entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    PRIMARY KEY (handler_id, entity_id)
) WITH (user_catalog_table);

CREATE TABLE mdm_events.sink (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    name text NOT NULL UNIQUE,
    type text NOT NULL,
    options jsonb NOT NULL
);

CREATE TABLE mdm_events.sink_grant (
    sink_id integer REFERENCES mdm_events.sink ON DELETE CASCADE,
    grantee regrole,
    PRIMARY KEY (sink_id, grantee)
);

CREATE TABLE mdm_events.publisher (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    name text NOT NULL UNIQUE,
    handler_id integer NOT NULL REFERENCES mdm_events.handler ON DELETE CASCADE,
    root_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    format text NOT NULL,
    sink text NOT NULL,  -- a row of sink, or a built-in type
    target text NOT NULL,
    target_schema text,
    enabled boolean NOT NULL,
    paused boolean NOT NULL DEFAULT false,
    columns text[],
    old_columns text[],
    meta_columns text[],
    processor text,
    batch_size integer NOT NULL,
    max_retry_timeout interval,
    retry_delay interval,
    on_failure text NOT NULL,
    options jsonb NOT NULL,
    -- Names that left the two lists when a column was renamed or dropped. A column that takes one comes in.
    former_columns text[],
    former_old_columns text[]
) WITH (user_catalog_table);
ALTER TABLE mdm_events.publisher
    ALTER name SET STORAGE PLAIN, ALTER format SET STORAGE PLAIN, ALTER sink SET STORAGE PLAIN,
    ALTER processor SET STORAGE PLAIN, ALTER on_failure SET STORAGE PLAIN;

-- The children and lookups of a tree. A node with no parent_id hangs under the publisher's root or, where
-- the publisher has none, under the watched entity top_entity_id.
CREATE TABLE mdm_events.node (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    publisher_id integer NOT NULL REFERENCES mdm_events.publisher ON DELETE CASCADE,
    parent_id integer,  -- no foreign key: one from a table to itself makes pg_dump warn
    top_entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    kind text NOT NULL,  -- child or lookup
    name text NOT NULL,
    entity_id integer NOT NULL REFERENCES mdm_events.entity ON DELETE CASCADE,
    own_columns text[] NOT NULL,
    parent_columns text[] NOT NULL,
    columns text[],
    old_columns text[],
    order_by text[] NOT NULL DEFAULT '{}',
    descending boolean[] NOT NULL DEFAULT '{}',
    former_columns text[],  -- as in publisher
    former_old_columns text[]
) WITH (user_catalog_table);
ALTER TABLE mdm_events.node ALTER kind SET STORAGE PLAIN, ALTER name SET STORAGE PLAIN;

-- The tables that a view reads, where the view is a publisher's root and so an entity. The key is the one that the
-- table had when the view was followed, so that its links stay the same until it is replaced.
CREATE TABLE mdm_events.view_table (
    view_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    key text[] NOT NULL,
    whole_rows boolean NOT NULL,
    gives_key boolean NOT NULL,  -- it is the only root table
    is_root boolean NOT NULL,
    PRIMARY KEY (view_id, entity_id)
) WITH (user_catalog_table);

-- A mask belongs to a name as well as to a column. So its row stays when the column is dropped, and a rename
-- adds a row for the new name.
CREATE TABLE mdm_events.masked (
    publisher_id integer REFERENCES mdm_events.publisher ON DELETE CASCADE,
    entity_id integer,  -- no foreign key: stored events outlive their table, and still need the mask
    column_name text,
    method text NOT NULL,
    secret_file text,
    -- Where the column was when it last got its name. Once it is dropped, only this finds it in the events
    -- that hold it under an earlier name.
    relid oid NOT NULL,
    attnum smallint NOT NULL,
    PRIMARY KEY (publisher_id, entity_id, column_name)
);

-- Every expression, cut into parts that fit a page. Its owner is told by which ids are set:
--   filter        a handler; a handler and an entity (watch); or a publisher
--   include_when  a publisher
--   deleted_when, active_when  an entity
CREATE TABLE mdm_events.expression (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    purpose text NOT NULL,
    handler_id integer REFERENCES mdm_events.handler ON DELETE CASCADE,
    entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    publisher_id integer REFERENCES mdm_events.publisher ON DELETE CASCADE
) WITH (user_catalog_table);

CREATE TABLE mdm_events.expression_part (
    expression_id integer REFERENCES mdm_events.expression ON DELETE CASCADE,
    part integer,
    text text NOT NULL CHECK (length(text) <= 1000),
    PRIMARY KEY (expression_id, part)
) WITH (user_catalog_table);
ALTER TABLE mdm_events.expression_part ALTER text SET STORAGE PLAIN;

-- Keeps an expression bound to a column that was renamed, or dropped (no current_name), after it was written.
CREATE TABLE mdm_events.expression_rename (
    expression_id integer REFERENCES mdm_events.expression ON DELETE CASCADE,
    entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    written_name text,
    current_name text,
    PRIMARY KEY (expression_id, entity_id, written_name)
) WITH (user_catalog_table);

-- The names that an entity's columns used to have. They tell when a migration has put another column in one's place.
CREATE TABLE mdm_events.former_column (
    entity_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    name text,
    current_name text NOT NULL,
    PRIMARY KEY (entity_id, name)
);
SELECT pg_catalog.pg_extension_config_dump('mdm_events.former_column', '');

-- The same for an entity's table. A row outlives a dropped table for the sake of its masks, and there is then one
-- more, with a handler_id, for each watch and each tree that had it.
CREATE TABLE mdm_events.former_table (
    schema_name text NOT NULL,
    table_name text NOT NULL,
    entity_id integer NOT NULL,
    handler_id integer REFERENCES mdm_events.handler ON DELETE CASCADE,
    nested_by integer,  -- a publisher; no foreign key, so that dropping one cannot fail a migration
    root_of text  -- the name of a publisher that was dropped with the table
);
SELECT pg_catalog.pg_extension_config_dump('mdm_events.former_table', '');

-- Not dumped, so a restored handler has no row here, and captures nothing until resync.
CREATE TABLE mdm_events.started_handler (
    handler_id integer PRIMARY KEY REFERENCES mdm_events.handler ON DELETE CASCADE
) WITH (user_catalog_table);

-- Invalidates every cached copy of the configuration, in step with the stream, and refuses TRUNCATE.
CREATE FUNCTION mdm_events.configuration_changed() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_configuration_changed';

CREATE PROCEDURE mdm_events.register_configuration(tables text[], dumped boolean)
    LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY tables LOOP
        EXECUTE format('CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON mdm_events.%I '
                       'EXECUTE FUNCTION mdm_events.configuration_changed()', name);
        EXECUTE format('ALTER TABLE mdm_events.%I ENABLE ALWAYS TRIGGER changed', name);
        -- pg_repack passes over a table that has a trigger of this name. Its copy would hide the rows' past.
        EXECUTE format('CREATE TRIGGER repack_trigger AFTER TRUNCATE ON mdm_events.%I '
                       'EXECUTE FUNCTION mdm_events.configuration_changed()', name);
        IF dumped THEN
            PERFORM pg_catalog.pg_extension_config_dump(format('mdm_events.%I', name)::regclass, '');
        END IF;
    END LOOP;
END
$$;

CALL mdm_events.register_configuration(
    '{entity, handler, watched, sink, sink_grant, publisher, node, view_table, masked, expression, expression_part,
      expression_rename}', true);
CALL mdm_events.register_configuration('{started_handler}', false);
SELECT pg_catalog.pg_extension_config_dump('mdm_events.object_id', '');

-- The stream's state. Only dead letters and the version lease are dumped.

-- One row while the database has, or should have, a slot.
CREATE TABLE mdm_events.stream (
    id bigint PRIMARY KEY,  -- random
    lsn pg_lsn,             -- all that committed before this is stored; null until the slot is made
    gap text,               -- why capture cannot go on
    server text,            -- the server and timeline that last captured
    began_at timestamptz NOT NULL DEFAULT now()
);

-- Chunks live in a fixed ring of tables, so that space comes back by TRUNCATE.
CREATE TABLE mdm_events.chunk (
    handler_id integer NOT NULL,
    last_lsn pg_lsn NOT NULL,
    last_ordinal bigint NOT NULL,
    first_commit_time timestamptz NOT NULL,  -- on this server, whatever a replication origin claims
    last_commit_time timestamptz NOT NULL,
    publisher_ids integer[] NOT NULL,
    publisher_events integer[] NOT NULL,  -- how many of the events are for each of them
    events bytea NOT NULL,
    -- How many there have been for each since that position, so that a backlog is counted without reading it.
    -- Null where it is not known.
    totals_from pg_lsn,
    publisher_totals bigint[]
);
ALTER TABLE mdm_events.chunk ALTER events SET STORAGE EXTERNAL;

DO $$
BEGIN
    FOR i IN 0..31 LOOP
        EXECUTE format('CREATE TABLE mdm_events.chunk_%s (PRIMARY KEY (handler_id, last_lsn, last_ordinal)) '
                       'INHERITS (mdm_events.chunk) WITH (toast_tuple_target = 8160)', i);
    END LOOP;
END
$$;

-- The tables of the ring that are in use. The one with the highest first_lsn is being written.
CREATE TABLE mdm_events.segment (
    number integer PRIMARY KEY,
    first_lsn pg_lsn NOT NULL,  -- it holds the transactions that committed from here on
    opened_at timestamptz NOT NULL
);

-- A publisher that has no row here was restored from a dump.
CREATE TABLE mdm_events.cursor (
    publisher_id integer PRIMARY KEY REFERENCES mdm_events.publisher ON DELETE CASCADE,
    lsn pg_lsn NOT NULL,  -- with ordinal, the last event that is settled
    ordinal bigint NOT NULL DEFAULT 0,
    epoch integer NOT NULL DEFAULT 0,  -- rises when replay or resync moves the cursor
    replay_lsn pg_lsn NOT NULL DEFAULT '0/0',  -- events up to here were delivered before
    replay_ordinal bigint NOT NULL DEFAULT 0,
    replay_since timestamptz,
    stopped boolean NOT NULL DEFAULT false,
    gap text,
    published bigint NOT NULL DEFAULT 0,
    last_error text,
    failing_since timestamptz,  -- set while it is retrying
    attempts integer NOT NULL DEFAULT 0,
    next_retry_at timestamptz,
    deaths integer[] NOT NULL DEFAULT '{0,0,0,0}',  -- of workers, in a row: live, deferred, backfill, redrive
    retries bigint NOT NULL DEFAULT 0,  -- from here on, for the metrics: see src/store/counters.h
    outages bigint NOT NULL DEFAULT 0,
    latency_counts bigint[] NOT NULL DEFAULT '{}',
    latency_total_ms double precision NOT NULL DEFAULT 0,
    resynced boolean NOT NULL DEFAULT false  -- so its target may hold messages of an earlier stream
) WITH (fillfactor = 20);

-- Why the messages that a publisher has sent may not match its tables, until a backfill of them all ends.
-- It gets a second row where another transaction, which may be a prepared one, has the first locked.
CREATE TABLE mdm_events.stale (
    publisher_id integer REFERENCES mdm_events.publisher ON DELETE CASCADE,
    reason text NOT NULL,
    retract boolean NOT NULL DEFAULT false,  -- include_when changed: backfills send the roots outside it as gone
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (publisher_id, since)
);

-- Why a publisher's consumers may still hold rows that are gone, until it is repaired or that is dismissed.
CREATE TABLE mdm_events.repair_request (
    publisher_id integer NOT NULL REFERENCES mdm_events.publisher ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    reason text NOT NULL,
    PRIMARY KEY (publisher_id, id)
);

CREATE TABLE mdm_events.dead_letter (
    id bigint PRIMARY KEY GENERATED BY DEFAULT AS IDENTITY,
    publisher_id integer NOT NULL REFERENCES mdm_events.publisher ON DELETE CASCADE,
    key text,    -- JSON, masked
    value text,  -- the message, or else the event; masked
    error text NOT NULL,
    attempts integer NOT NULL,
    failed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    redrive boolean NOT NULL DEFAULT false,  -- queued for another try
    root_entity_id integer,  -- with root_key, the unit; null where that is an event
    root_key bytea,
    events bytea NOT NULL,  -- a chunk
    redriven_at timestamptz  -- when it was last queued
);
CREATE INDEX ON mdm_events.dead_letter (publisher_id, redrive, id);

-- Parts of a fan-out that are still to be followed, and roots that are still to be republished.
CREATE TABLE mdm_events.deferred (
    publisher_id integer NOT NULL REFERENCES mdm_events.publisher ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    lsn pg_lsn NOT NULL,  -- of the earliest cause, or of the call of republish
    state bytea NOT NULL,
    causes bytea NOT NULL,  -- a chunk
    queued_at timestamptz NOT NULL DEFAULT now(),
    root_entity_id integer,  -- set where state is a list of this entity's keys, to republish
    PRIMARY KEY (publisher_id, id)
);

-- One row for each table that a call of backfill reads. They run in order of id.
CREATE TABLE mdm_events.backfill_job (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    publisher_id integer NOT NULL REFERENCES mdm_events.publisher ON DELETE CASCADE,
    entity_id integer NOT NULL REFERENCES mdm_events.entity ON DELETE CASCADE,
    filter text,
    rows_per_second integer,
    lsn pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn(),  -- part of its events' ids
    last_key bytea NOT NULL DEFAULT '',
    rows_estimated bigint NOT NULL,
    rows_done bigint NOT NULL DEFAULT 0,
    requested_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    started_at timestamptz,
    finished_at timestamptz
);

-- Facts that reach capture through the WAL. A row is inserted and deleted in one transaction. Unlike a
-- logical message, only the extension can write one.
CREATE TABLE mdm_events.signal (
    id bigint PRIMARY KEY,
    kind integer NOT NULL,
    source oid NOT NULL,
    payload bytea NOT NULL
);

-- No document version above this has been given out.
CREATE SEQUENCE mdm_events.version_lease;

SELECT pg_catalog.pg_extension_config_dump('mdm_events.dead_letter', '');
SELECT pg_catalog.pg_extension_config_dump('mdm_events.dead_letter_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('mdm_events.version_lease', '');

-- Master data: how tables refer to masters, what was merged, and the state that two formats need.

-- A row of the source refers to the key of a row of the target: by its own columns, or through a link table.
CREATE TABLE mdm_events.reference (
    id integer PRIMARY KEY DEFAULT nextval('mdm_events.object_id'),
    source_id integer NOT NULL REFERENCES mdm_events.entity ON DELETE CASCADE,
    kind text NOT NULL,  -- master, start, end, member, record or related_record
    role text,           -- of an interaction's member
    target_id integer NOT NULL REFERENCES mdm_events.entity ON DELETE CASCADE,
    through_id integer REFERENCES mdm_events.entity ON DELETE CASCADE,
    via text[] NOT NULL,  -- of the link table, or else the source; in the order of the target's key
    back_via text[] NOT NULL DEFAULT '{}',  -- of the link table; in the order of the source's key
    master_id integer REFERENCES mdm_events.entity ON DELETE CASCADE  -- what proposals are about; null for every kind
) WITH (user_catalog_table);
ALTER TABLE mdm_events.reference
    ALTER kind SET STORAGE PLAIN, ALTER role SET STORAGE PLAIN, ALTER via SET STORAGE PLAIN,
    ALTER back_via SET STORAGE PLAIN;
CALL mdm_events.register_configuration('{reference}', true);

-- Capture adds the merges that it infers, and must never wait for a user's transaction or fail on a long key.
-- Hence no unique index and no foreign key.
CREATE TABLE mdm_events.merge_history (
    master_id integer NOT NULL,
    loser bytea NOT NULL,  -- keys are packed
    winner bytea NOT NULL,
    type text NOT NULL,
    match_rules text[] NOT NULL,
    merge_rule_uris text[] NOT NULL,
    merged_at timestamptz NOT NULL,
    unmerged_at timestamptz,
    merged_by text,
    called_in bigint,  -- the transaction that called record_merge; 0 where inferred, and null from release 1.0
    loser_removed boolean NOT NULL DEFAULT false,  -- by the transaction that merged
    unmerge_inferred boolean NOT NULL DEFAULT false  -- the loser came back, and record_unmerge has not been called
);
CREATE INDEX ON mdm_events.merge_history USING hash (loser);
CREATE INDEX ON mdm_events.merge_history USING hash (winner);
SELECT pg_catalog.pg_extension_config_dump('mdm_events.merge_history',
                                           'WHERE master_id IN (SELECT id FROM mdm_events.entity)');

-- Each master's records, as of the stream's position. The owner is the master's entity. Only capture writes it.
CREATE TABLE mdm_events.member_state (
    owner_id integer,
    bucket bytea,
    entries bytea NOT NULL,
    PRIMARY KEY (owner_id, bucket)
) WITH (fillfactor = 80);

-- What a reltio publisher, the owner, has learnt from events and cannot read from the rows.
CREATE TABLE mdm_events.object_state (LIKE mdm_events.member_state, PRIMARY KEY (owner_id, bucket))
    WITH (fillfactor = 80);
SELECT pg_catalog.pg_extension_config_dump('mdm_events.object_state',
                                           'WHERE owner_id IN (SELECT id FROM mdm_events.publisher)');
-- What every reader of the configuration relies on. The functions check first, and give the better errors.
-- Formats and sink types are left out: the library's registries say which exist.

ALTER TABLE mdm_events.entity
    ADD CONSTRAINT known_layer CHECK (layer IN ('instance', 'master', 'match_proposal')),
    ADD CONSTRAINT view_of_master CHECK (master_view IS NULL OR layer = 'master'),
    ADD CONSTRAINT key_has_columns CHECK (cardinality(key) > 0),
    ADD CONSTRAINT meta_in_pairs CHECK (cardinality(meta_names) = cardinality(meta_columns)),
    ADD CONSTRAINT known_meta CHECK (meta_names <@
        '{id, event_id, event_type, entity, layer, master_view, operation_type, origin, source_system, source_id,
          source_timestamp, created_by, modified_by, nature, correlation_id, commit_time, xid, lsn, creation_date,
          creation_tid, activation_date, activation_tid, deactivation_date, deactivation_tid, deletion_date,
          deletion_tid, last_update_date, last_update_tid, last_source_update_date, last_source_update_tid}'),
    ADD CONSTRAINT known_on_truncate CHECK (on_truncate IN ('rows', 'table')),
    ADD CONSTRAINT options_object CHECK (jsonb_typeof(options) = 'object');

ALTER TABLE mdm_events.handler
    ADD CONSTRAINT max_wait_range CHECK (max_wait BETWEEN '0' AND '1 day'),
    ADD CONSTRAINT batch_size_range CHECK (batch_size BETWEEN 1 AND 1000000),
    ADD CONSTRAINT known_scopes CHECK (scopes <@ '{SERVICE, BATCH, WEB_APPLICATION, STREAM, BATCH_SERVICE}'),
    ADD CONSTRAINT known_hard_delete CHECK (hard_delete IN ('PURGE', 'DELETE')),
    ADD CONSTRAINT retention_range CHECK (retention BETWEEN '0' AND '10 years');

ALTER TABLE mdm_events.sink
    ADD CONSTRAINT options_object CHECK (jsonb_typeof(options) = 'object');

ALTER TABLE mdm_events.publisher
    ADD CONSTRAINT known_meta CHECK (meta_columns <@
        '{id, event_id, event_type, entity, layer, master_view, operation_type, origin, source_system, source_id,
          source_timestamp, created_by, modified_by, nature, correlation_id, commit_time, xid, lsn, creation_date,
          creation_tid, activation_date, activation_tid, deactivation_date, deactivation_tid, deletion_date,
          deletion_tid, last_update_date, last_update_tid, last_source_update_date, last_source_update_tid}'),
    ADD CONSTRAINT known_processor CHECK (processor IN ('simple', 'batching', 'grouping')),
    ADD CONSTRAINT batch_size_range CHECK (batch_size BETWEEN 1 AND 1000000),
    ADD CONSTRAINT max_retry_timeout_range CHECK (max_retry_timeout BETWEEN '0' AND '10 years'),
    ADD CONSTRAINT retry_delay_range CHECK (retry_delay BETWEEN '1 ms' AND '1 day'),
    ADD CONSTRAINT known_on_failure CHECK (on_failure IN ('dead_letter', 'stop')),
    ADD CONSTRAINT options_object CHECK (jsonb_typeof(options) = 'object');

ALTER TABLE mdm_events.node
    ADD CONSTRAINT known_kind CHECK (kind IN ('child', 'lookup')),
    ADD CONSTRAINT one_parent CHECK (parent_id IS NULL OR top_entity_id IS NULL),
    ADD CONSTRAINT join_in_pairs
        CHECK (cardinality(own_columns) > 0 AND cardinality(own_columns) = cardinality(parent_columns)),
    ADD CONSTRAINT order_in_pairs CHECK (cardinality(order_by) = cardinality(descending));

ALTER TABLE mdm_events.masked
    ADD CONSTRAINT known_method CHECK (method IN ('null', 'redact', 'hmac')),
    ADD CONSTRAINT secret_for_hmac CHECK ((method = 'hmac') = (secret_file IS NOT NULL));

ALTER TABLE mdm_events.expression
    ADD CONSTRAINT owner_fits_purpose CHECK (CASE
        WHEN publisher_id IS NOT NULL THEN purpose IN ('filter', 'include_when') AND num_nulls(handler_id, entity_id) = 2
        WHEN handler_id IS NOT NULL THEN purpose = 'filter'
        ELSE purpose IN ('deleted_when', 'active_when') AND entity_id IS NOT NULL END);

ALTER TABLE mdm_events.reference
    ADD CONSTRAINT known_kind CHECK (kind IN ('master', 'start', 'end', 'member', 'record', 'related_record')),
    ADD CONSTRAINT via_has_columns CHECK (cardinality(via) > 0),
    ADD CONSTRAINT back_via_of_link CHECK ((through_id IS NOT NULL) = (cardinality(back_via) > 0));

-- Entities. No function is SECURITY DEFINER: each checks with the caller's rights, and only then writes.

CREATE FUNCTION mdm_events.define_entity(
    source regclass,
    name text DEFAULT NULL,
    layer text DEFAULT 'instance',
    master_view text DEFAULT NULL,
    key text[] DEFAULT NULL,
    deleted_when text DEFAULT NULL,
    active_when text DEFAULT NULL,
    meta jsonb DEFAULT '{}',
    options jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_define_entity';
COMMENT ON FUNCTION mdm_events.define_entity IS
    'gives a table master-data meaning, replacing any earlier definition';

CREATE FUNCTION mdm_events.undefine_entity(source regclass, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_undefine_entity';
COMMENT ON FUNCTION mdm_events.undefine_entity IS
    'removes a table''s definition; what captures it goes on with the defaults';

CREATE FUNCTION mdm_events.replace_source(old regclass, new regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_replace_source';
COMMENT ON FUNCTION mdm_events.replace_source IS 'lets another table take the place of a captured one';

-- Handlers.

CREATE FUNCTION mdm_events.create_handler(
    name text,
    description text DEFAULT NULL,
    enabled boolean DEFAULT true,
    streaming boolean DEFAULT true,
    max_wait interval DEFAULT '60 s',
    batch_size integer DEFAULT 1000,
    scopes text[] DEFAULT NULL,
    filter text DEFAULT NULL,
    hard_delete text DEFAULT 'PURGE',
    retention interval DEFAULT '1 day',
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_create_handler';
COMMENT ON FUNCTION mdm_events.create_handler IS
    'creates a handler, which captures, filters and batches events';

CREATE FUNCTION mdm_events.alter_handler(
    name text,
    description text DEFAULT NULL,
    enabled boolean DEFAULT NULL,
    streaming boolean DEFAULT NULL,
    max_wait interval DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    scopes text[] DEFAULT NULL,
    filter text DEFAULT NULL,
    hard_delete text DEFAULT NULL,
    retention interval DEFAULT NULL,
    owner regrole DEFAULT NULL,
    new_name text DEFAULT NULL,
    reset text[] DEFAULT NULL,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_alter_handler';
COMMENT ON FUNCTION mdm_events.alter_handler IS 'changes a handler; a null leaves a value alone';

CREATE FUNCTION mdm_events.drop_handler(name text, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_drop_handler';
COMMENT ON FUNCTION mdm_events.drop_handler IS 'drops a handler with its publishers and stored events';

CREATE FUNCTION mdm_events.watch(handler text, source regclass, filter text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_watch';
COMMENT ON FUNCTION mdm_events.watch IS 'captures a table''s changes, or replaces its filter';

CREATE FUNCTION mdm_events.unwatch(
    handler text,
    source regclass,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_unwatch';
COMMENT ON FUNCTION mdm_events.unwatch IS 'stops watching a table';

CREATE FUNCTION mdm_events.events(handler text)
    RETURNS TABLE (id text, value jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_events';
COMMENT ON FUNCTION mdm_events.events IS 'lists a handler''s stored events, in commit order';

CREATE FUNCTION mdm_events.flush(
    handler text DEFAULT NULL,
    timeout interval DEFAULT '30 s',
    backfills boolean DEFAULT true
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_flush';
COMMENT ON FUNCTION mdm_events.flush IS
    'closes open batches, and waits until all that has committed is delivered or a dead letter';

-- Publishers, their trees and their masks.

CREATE FUNCTION mdm_events.create_publisher(
    name text,
    handler text,
    root regclass DEFAULT NULL,
    format text DEFAULT NULL,
    sink text DEFAULT 'table',
    target text DEFAULT NULL,
    enabled boolean DEFAULT true,
    filter text DEFAULT NULL,
    columns text[] DEFAULT NULL,
    old_columns text[] DEFAULT NULL,
    meta_columns text[] DEFAULT NULL,
    include_when text DEFAULT NULL,
    processor text DEFAULT NULL,
    batch_size integer DEFAULT 1000,
    max_retry_timeout interval DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    on_failure text DEFAULT 'dead_letter',
    options jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_create_publisher';
COMMENT ON FUNCTION mdm_events.create_publisher IS
    'creates a publisher, which sends a handler''s events to a sink in one format';

CREATE FUNCTION mdm_events.alter_publisher(
    name text,
    format text DEFAULT NULL,
    sink text DEFAULT NULL,
    target text DEFAULT NULL,
    enabled boolean DEFAULT NULL,
    filter text DEFAULT NULL,
    columns text[] DEFAULT NULL,
    old_columns text[] DEFAULT NULL,
    meta_columns text[] DEFAULT NULL,
    include_when text DEFAULT NULL,
    processor text DEFAULT NULL,
    batch_size integer DEFAULT NULL,
    max_retry_timeout interval DEFAULT NULL,
    retry_delay interval DEFAULT NULL,
    on_failure text DEFAULT NULL,
    options jsonb DEFAULT NULL,
    new_name text DEFAULT NULL,
    reset text[] DEFAULT NULL,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_alter_publisher';
COMMENT ON FUNCTION mdm_events.alter_publisher IS 'changes a publisher; a null leaves a value alone';

CREATE FUNCTION mdm_events.drop_publisher(name text, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_drop_publisher';
COMMENT ON FUNCTION mdm_events.drop_publisher IS 'drops a publisher with its dead letters; its target stays';

CREATE FUNCTION mdm_events.add_child(
    publisher text,
    source regclass,
    name text DEFAULT NULL,
    under text DEFAULT NULL,
    via text[] DEFAULT NULL,
    referenced text[] DEFAULT NULL,
    constraint_name text DEFAULT NULL,
    columns text[] DEFAULT NULL,
    old_columns text[] DEFAULT NULL,
    order_by text[] DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_add_child';
COMMENT ON FUNCTION mdm_events.add_child IS 'nests the rows that refer to a node, as an array';

CREATE FUNCTION mdm_events.add_lookup(
    publisher text,
    source regclass,
    name text DEFAULT NULL,
    under text DEFAULT NULL,
    via text[] DEFAULT NULL,
    referenced text[] DEFAULT NULL,
    constraint_name text DEFAULT NULL,
    columns text[] DEFAULT NULL,
    old_columns text[] DEFAULT NULL,
    order_by text[] DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_add_lookup';
COMMENT ON FUNCTION mdm_events.add_lookup IS 'nests the row that a node refers to, as an object or null';

CREATE FUNCTION mdm_events.remove_child(
    publisher text,
    name text,
    under text DEFAULT NULL,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_remove_child';
COMMENT ON FUNCTION mdm_events.remove_child IS 'removes a child, and all under it, from a tree';

CREATE FUNCTION mdm_events.remove_lookup(
    publisher text,
    name text,
    under text DEFAULT NULL,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_remove_lookup';
COMMENT ON FUNCTION mdm_events.remove_lookup IS 'removes a lookup, and all under it, from a tree';

CREATE FUNCTION mdm_events.mask(
    publisher text,
    source regclass,
    column_name text,
    method text DEFAULT 'null',
    secret_file text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_mask';
COMMENT ON FUNCTION mdm_events.mask IS 'hides a column''s values in all that a publisher sends';

CREATE FUNCTION mdm_events.unmask(
    publisher text,
    source regclass,
    column_name text,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_unmask';
COMMENT ON FUNCTION mdm_events.unmask IS 'removes a mask';

CREATE FUNCTION mdm_events.describe(publisher text)
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_describe';
COMMENT ON FUNCTION mdm_events.describe IS 'shows a publisher''s tree';

CREATE FUNCTION mdm_events.schemas(publisher text, dialect text DEFAULT 'json')
    RETURNS TABLE (target text, part text, schema text) LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_schemas';
COMMENT ON FUNCTION mdm_events.schemas IS 'describes a publisher''s keys and values as JSON Schema, Avro or Spark DDL';

CREATE FUNCTION mdm_events.preview(publisher text, key jsonb)
    RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_preview';
COMMENT ON FUNCTION mdm_events.preview IS 'gives the value that a root would be published with now';

-- Sinks.

CREATE FUNCTION mdm_events.create_sink(
    name text,
    type text,
    options jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_create_sink';
COMMENT ON FUNCTION mdm_events.create_sink IS 'creates a sink, which says where the server may send messages';

CREATE FUNCTION mdm_events.alter_sink(
    name text,
    options jsonb DEFAULT NULL,
    new_name text DEFAULT NULL,
    reset text[] DEFAULT NULL,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_alter_sink';
COMMENT ON FUNCTION mdm_events.alter_sink IS 'renames a sink, or merges options into it';

CREATE FUNCTION mdm_events.drop_sink(name text, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_drop_sink';
COMMENT ON FUNCTION mdm_events.drop_sink IS 'drops a sink that no publisher uses';

CREATE FUNCTION mdm_events.grant_sink(name text, role regrole)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_grant_sink';
COMMENT ON FUNCTION mdm_events.grant_sink IS 'lets a role''s handlers publish to a sink';

CREATE FUNCTION mdm_events.revoke_sink(
    name text,
    role regrole,
    if_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_revoke_sink';
COMMENT ON FUNCTION mdm_events.revoke_sink IS 'takes back grant_sink';

-- The configuration, as each role may see it. pg_monitor sees what exists, but no expression or option, since
-- those can hold data.

CREATE VIEW mdm_events.internal_expressions AS
SELECT e.purpose, e.handler_id, e.entity_id, e.publisher_id, string_agg(p.text, '' ORDER BY p.part) AS text
FROM mdm_events.expression e
JOIN mdm_events.expression_part p ON p.expression_id = e.id
GROUP BY e.id;
COMMENT ON VIEW mdm_events.internal_expressions IS 'internal: expressions, put together from their parts';

CREATE VIEW mdm_events.internal_caller AS
SELECT pg_has_role(extowner, 'USAGE') AS administrator, pg_has_role('pg_monitor', 'USAGE') AS monitor
FROM pg_catalog.pg_extension
WHERE extname = 'mdm_events';
COMMENT ON VIEW mdm_events.internal_caller IS 'internal: what the current role is';

CREATE VIEW mdm_events.internal_handlers AS
SELECT h.*, c.administrator OR pg_has_role(h.owner, 'USAGE') AS managed
FROM mdm_events.handler h, mdm_events.internal_caller c
WHERE c.administrator OR c.monitor OR pg_has_role(h.owner, 'USAGE');
COMMENT ON VIEW mdm_events.internal_handlers IS 'internal: the handlers that the current role may see';

CREATE VIEW mdm_events.entities WITH (security_barrier) AS
SELECT e.name, e.source, e.defined, e.layer, e.master_view,
       coalesce(e.key, (SELECT array_agg(a.attname::text ORDER BY k.position)
                        FROM pg_catalog.pg_constraint c
                        CROSS JOIN unnest(c.conkey) WITH ORDINALITY k(attnum, position)
                        JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (c.conrelid, k.attnum)
                        WHERE c.conrelid = e.source AND c.contype = 'p') COLLATE "default") AS key,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE entity_id = e.id AND purpose = 'deleted_when') AS deleted_when,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE entity_id = e.id AND purpose = 'active_when') AS active_when,
       jsonb_object(e.meta_names, e.meta_columns) AS meta, e.options
FROM mdm_events.entity e, mdm_events.internal_caller c
WHERE c.administrator OR has_table_privilege(e.source, 'SELECT');
COMMENT ON VIEW mdm_events.entities IS 'tables that are defined or captured';

CREATE VIEW mdm_events.handlers WITH (security_barrier) AS
SELECT h.name, h.owner, h.description, h.enabled, h.streaming, h.max_wait, h.batch_size, h.scopes,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE handler_id = h.id AND entity_id IS NULL AND h.managed) AS filter,
       h.hard_delete, h.retention
FROM mdm_events.internal_handlers h;
COMMENT ON VIEW mdm_events.handlers IS 'handlers and their settings';

CREATE VIEW mdm_events.watches WITH (security_barrier) AS
SELECT h.name AS handler, e.name AS entity, e.source,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE handler_id = h.id AND entity_id = e.id AND h.managed) AS filter
FROM mdm_events.internal_handlers h
JOIN mdm_events.watched w ON w.handler_id = h.id
JOIN mdm_events.entity e ON e.id = w.entity_id;
COMMENT ON VIEW mdm_events.watches IS 'the tables given to watch, and their filters';

CREATE VIEW mdm_events.publishers WITH (security_barrier) AS
SELECT p.name, h.name AS handler, e.source AS root, p.format, p.sink, p.target, p.target_schema, p.enabled,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE publisher_id = p.id AND purpose = 'filter' AND h.managed) AS filter,
       p.columns, p.old_columns, p.meta_columns,
       (SELECT text FROM mdm_events.internal_expressions
        WHERE publisher_id = p.id AND purpose = 'include_when' AND h.managed) AS include_when,
       p.processor, p.batch_size, p.max_retry_timeout, p.retry_delay, p.on_failure,
       CASE WHEN h.managed THEN p.options END AS options
FROM mdm_events.internal_handlers h
JOIN mdm_events.publisher p ON p.handler_id = h.id
LEFT JOIN mdm_events.entity e ON e.id = p.root_id;
COMMENT ON VIEW mdm_events.publishers IS 'publishers and their settings';

CREATE VIEW mdm_events.sinks WITH (security_barrier) AS
SELECT s.name, s.type, CASE WHEN c.administrator THEN s.options END AS options,
       ARRAY(SELECT grantee FROM mdm_events.sink_grant WHERE sink_id = s.id ORDER BY grantee::text) AS grantees
FROM mdm_events.sink s, mdm_events.internal_caller c
WHERE c.administrator OR c.monitor
   OR EXISTS (SELECT FROM mdm_events.sink_grant WHERE sink_id = s.id AND pg_has_role(grantee, 'USAGE'));
COMMENT ON VIEW mdm_events.sinks IS 'the sinks made by create_sink; only an administrator sees their options';

-- Master data.

CREATE FUNCTION mdm_events.define_membership(
    record regclass,
    master regclass,
    via text[] DEFAULT NULL,
    through regclass DEFAULT NULL,
    record_via text[] DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_define_membership';
COMMENT ON FUNCTION mdm_events.define_membership IS
    'says which records make up a master: by the record''s own columns, or through a link table';

CREATE FUNCTION mdm_events.undefine_membership(record regclass, master regclass, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_undefine_membership';
COMMENT ON FUNCTION mdm_events.undefine_membership IS 'takes back define_membership';

CREATE FUNCTION mdm_events.define_proposals(
    source regclass,
    record regclass,
    matching text DEFAULT 'k',
    columns jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false,
    master regclass DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_define_proposals';
COMMENT ON FUNCTION mdm_events.define_proposals IS
    'makes a table of possible duplicates the entity <record>_proposal_<matching>';

CREATE FUNCTION mdm_events.undefine_proposals(source regclass, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_undefine_proposals';
COMMENT ON FUNCTION mdm_events.undefine_proposals IS 'takes back define_proposals';

CREATE FUNCTION mdm_events.define_relation(
    source regclass,
    start_via text[],
    end_via text[],
    start_master regclass DEFAULT NULL,
    end_master regclass DEFAULT NULL,
    if_not_exists boolean DEFAULT false
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_define_relation';
COMMENT ON FUNCTION mdm_events.define_relation IS 'says that each row of a table relates one master to another';

CREATE FUNCTION mdm_events.undefine_relation(source regclass, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_undefine_relation';
COMMENT ON FUNCTION mdm_events.undefine_relation IS 'takes back define_relation';

CREATE FUNCTION mdm_events.define_interaction(source regclass, members jsonb, if_not_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_define_interaction';
COMMENT ON FUNCTION mdm_events.define_interaction IS
    'says that each row of a table is something in which masters take part, each in a role';

CREATE FUNCTION mdm_events.undefine_interaction(source regclass, if_exists boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_undefine_interaction';
COMMENT ON FUNCTION mdm_events.undefine_interaction IS 'takes back define_interaction';

CREATE FUNCTION mdm_events.record_merge(
    master regclass,
    winner jsonb,
    loser jsonb,
    type text DEFAULT 'MANUAL',
    match_rules text[] DEFAULT '{}',
    merge_rule_uris text[] DEFAULT '{}'
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_record_merge';
COMMENT ON FUNCTION mdm_events.record_merge IS
    'reports that this transaction merges one master into another; it moves and deletes nothing';

CREATE FUNCTION mdm_events.record_unmerge(master regclass, loser jsonb)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_record_unmerge';
COMMENT ON FUNCTION mdm_events.record_unmerge IS 'reports that this transaction undoes a merge';

CREATE FUNCTION mdm_events.resolve(master regclass, key jsonb)
    RETURNS jsonb STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_resolve';
COMMENT ON FUNCTION mdm_events.resolve IS
    'the key that stands for this master now: its own, or the end of its chain of merges';

CREATE FUNCTION mdm_events.internal_master_key(master regclass, packed bytea)
    RETURNS jsonb STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_internal_master_key';
COMMENT ON FUNCTION mdm_events.internal_master_key IS 'internal: a key of the merge history, as an object';

CREATE FUNCTION mdm_events.internal_final_winner(master regclass, loser bytea)
    RETURNS jsonb STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_internal_final_winner';
COMMENT ON FUNCTION mdm_events.internal_final_winner IS 'internal: where a loser''s chain of merges ends';

-- The barrier is here and not on merges, so that a query follows the chains of only the rows that it selects.
CREATE VIEW mdm_events.internal_merges WITH (security_barrier) AS
SELECT e.source AS master, h.loser, h.winner, h.type, h.merged_at, h.merged_by, h.unmerged_at
FROM mdm_events.merge_history h
JOIN mdm_events.entity e ON e.id = h.master_id
JOIN pg_catalog.pg_class c ON c.oid = e.source
WHERE has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE')
  AND NOT row_security_active(c.oid);
COMMENT ON VIEW mdm_events.internal_merges IS 'internal: the merges that the current role may see';

CREATE VIEW mdm_events.merges AS
SELECT master, mdm_events.internal_master_key(master, loser) AS loser,
       mdm_events.internal_master_key(master, winner) AS direct_winner,
       CASE WHEN unmerged_at IS NULL THEN mdm_events.internal_final_winner(master, loser) END AS winner,
       type, merged_at, merged_by, unmerged_at
FROM mdm_events.internal_merges;
COMMENT ON VIEW mdm_events.merges IS 'every merge of masters, whether it stands or has ended';

CREATE VIEW mdm_events.internal_references AS
SELECT r.id, s.source, s.name, s.options, r.kind, r.role, t.source AS target, l.source AS through, r.via,
       nullif(r.back_via, '{}') AS back_via, m.source AS about
FROM mdm_events.reference r
JOIN mdm_events.entity s ON s.id = r.source_id
JOIN mdm_events.entity t ON t.id = r.target_id
LEFT JOIN mdm_events.entity l ON l.id = r.through_id
LEFT JOIN mdm_events.entity m ON m.id = r.master_id
CROSS JOIN mdm_events.internal_caller c
WHERE c.administrator OR has_table_privilege(s.source, 'SELECT');
COMMENT ON VIEW mdm_events.internal_references IS 'internal: the references that the current role may see';

CREATE VIEW mdm_events.memberships WITH (security_barrier) AS
SELECT source AS record, target AS master, via, through, back_via AS record_via
FROM mdm_events.internal_references
WHERE kind = 'master';
COMMENT ON VIEW mdm_events.memberships IS 'what define_membership has defined';

CREATE VIEW mdm_events.proposals WITH (security_barrier) AS
SELECT name, source, target AS record, coalesce(options -> 'proposal_columns', '{}') AS columns,
       about AS master
FROM mdm_events.internal_references
WHERE kind = 'record';
COMMENT ON VIEW mdm_events.proposals IS 'what define_proposals has defined';

CREATE VIEW mdm_events.relations WITH (security_barrier) AS
SELECT s.name, source, s.via AS start_via, e.via AS end_via, s.target AS start_master, e.target AS end_master
FROM mdm_events.internal_references s
JOIN mdm_events.internal_references e USING (source)
WHERE s.kind = 'start' AND e.kind = 'end';
COMMENT ON VIEW mdm_events.relations IS 'what define_relation has defined';

CREATE VIEW mdm_events.interactions WITH (security_barrier) AS
SELECT name, source, role, target AS master, via, through, back_via AS interaction_via
FROM mdm_events.internal_references
WHERE kind = 'member';
COMMENT ON VIEW mdm_events.interactions IS 'what define_interaction has defined: a row for each role';
-- Operations. pg_monitor sees states and counters. Payloads, and error texts, which can quote them, are for the
-- members of a handler's owner.

CREATE FUNCTION mdm_events.internal_status()
    RETURNS TABLE (handler text, publisher text, state text, pending_events bigint, oldest_pending_age interval,
                   published bigint, dead_letters bigint, last_error text, next_retry_at timestamptz, hint text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'mdm_events_status';
COMMENT ON FUNCTION mdm_events.internal_status IS 'internal: the rows of status';

CREATE VIEW mdm_events.status AS SELECT * FROM mdm_events.internal_status();
COMMENT ON VIEW mdm_events.status IS 'each publisher''s state and backlog, and the next step where it is stuck';

CREATE FUNCTION mdm_events.internal_capture_status()
    RETURNS TABLE (state text, slot_name text, pid integer, captured_lsn pg_lsn, lag_bytes bigint,
                   retained_wal_bytes bigint, store_bytes bigint, max_store_bytes bigint, captured_events bigint,
                   last_error text, hint text)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'mdm_events_capture_status';
COMMENT ON FUNCTION mdm_events.internal_capture_status IS 'internal: the row of capture_status';

CREATE VIEW mdm_events.capture_status AS SELECT * FROM mdm_events.internal_capture_status();
COMMENT ON VIEW mdm_events.capture_status IS 'this database''s slot, capture worker and event store';

CREATE FUNCTION mdm_events.diagnose()
    RETURNS TABLE (severity text, problem text, fix text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'mdm_events_diagnose';
COMMENT ON FUNCTION mdm_events.diagnose IS 'lists what is wrong, worst first, each with its fix';

CREATE FUNCTION mdm_events.metrics()
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_metrics';
COMMENT ON FUNCTION mdm_events.metrics IS 'gives states and counters in the Prometheus text format';

CREATE FUNCTION mdm_events.internal_metric_values()
    RETURNS TABLE (name text, labels jsonb, value double precision)
    LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'mdm_events_metric_values';
COMMENT ON FUNCTION mdm_events.internal_metric_values IS 'internal: the rows of metric_values';

CREATE VIEW mdm_events.metric_values AS SELECT * FROM mdm_events.internal_metric_values();
COMMENT ON VIEW mdm_events.metric_values IS 'what metrics() gives, as rows';

CREATE FUNCTION mdm_events.pause(publisher text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_pause';
COMMENT ON FUNCTION mdm_events.pause IS 'holds a publisher''s deliveries; its events wait in the store';

CREATE FUNCTION mdm_events.resume(publisher text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_resume';
COMMENT ON FUNCTION mdm_events.resume IS 'lets a paused or stopped publisher go on, and a retrying one try now';

CREATE FUNCTION mdm_events.backfill(
    publisher text,
    filter text DEFAULT NULL,
    rows_per_second integer DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_backfill';
COMMENT ON FUNCTION mdm_events.backfill IS 'publishes existing rows, in the background';

CREATE FUNCTION mdm_events.cancel_backfill(publisher text)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_cancel_backfill';
COMMENT ON FUNCTION mdm_events.cancel_backfill IS 'ends a publisher''s unfinished backfills, and counts them';

CREATE VIEW mdm_events.backfills WITH (security_barrier) AS
SELECT j.id, h.name AS handler, p.name AS publisher, e.name AS entity,
       CASE WHEN j.finished_at IS NOT NULL THEN 'finished'
            WHEN j.started_at IS NULL THEN 'waiting'
            ELSE 'running' END AS state,
       j.rows_done, j.rows_estimated,
       CASE WHEN j.finished_at IS NOT NULL THEN 100
            ELSE least(99, 100 * j.rows_done / greatest(j.rows_estimated, 1))::integer END AS percent_done,
       CASE WHEN j.finished_at IS NOT NULL THEN interval '0'
            WHEN j.rows_done BETWEEN 1 AND j.rows_estimated
            THEN date_trunc('second', (statement_timestamp() - j.started_at)
                                      * ((j.rows_estimated - j.rows_done)::float8 / j.rows_done)) END AS time_left,
       CASE WHEN h.managed THEN j.filter END AS filter,
       j.rows_per_second, j.requested_at, j.started_at, j.finished_at
FROM mdm_events.internal_handlers h
JOIN mdm_events.publisher p ON p.handler_id = h.id
JOIN mdm_events.backfill_job j ON j.publisher_id = p.id
JOIN mdm_events.entity e ON e.id = j.entity_id;
COMMENT ON VIEW mdm_events.backfills IS 'the progress of each table that a backfill reads';

CREATE FUNCTION mdm_events.verify(
    publisher text,
    repair boolean DEFAULT false,
    timeout interval DEFAULT '1 hour',
    adopt boolean DEFAULT false
) RETURNS TABLE (key jsonb, problem text) LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_verify';
COMMENT ON FUNCTION mdm_events.verify IS 'reads the documents back, and lists or repairs those that differ from the tables';

CREATE FUNCTION mdm_events.dismiss_repair(publisher text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_dismiss_repair';
COMMENT ON FUNCTION mdm_events.dismiss_repair IS 'stops diagnose() asking for a repair';

CREATE FUNCTION mdm_events.republish(publisher text, key jsonb)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_republish';
COMMENT ON FUNCTION mdm_events.republish IS 'builds one root''s document anew and sends it, as gone if there is none';

CREATE FUNCTION mdm_events.replay(publisher text, since timestamptz)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_replay';
COMMENT ON FUNCTION mdm_events.replay IS 'delivers again the retained events that committed from a time on';

CREATE FUNCTION mdm_events.internal_jsonb(value text)
    RETURNS jsonb LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'mdm_events_jsonb_or_string';
COMMENT ON FUNCTION mdm_events.internal_jsonb IS 'internal: JSON as jsonb, and any other text as a JSON string';

CREATE VIEW mdm_events.dead_letters WITH (security_barrier) AS
SELECT d.id, h.name AS handler, p.name AS publisher, mdm_events.internal_jsonb(d.key) AS key, d.error, d.attempts,
       d.failed_at, mdm_events.internal_jsonb(d.value) AS value, d.redrive AS redriving
FROM mdm_events.internal_handlers h
JOIN mdm_events.publisher p ON p.handler_id = h.id
JOIN mdm_events.dead_letter d ON d.publisher_id = p.id
WHERE h.managed;
COMMENT ON VIEW mdm_events.dead_letters IS 'what could not be delivered, and why';

CREATE FUNCTION mdm_events.redrive(publisher text, ids bigint[] DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_redrive';
COMMENT ON FUNCTION mdm_events.redrive IS 'queues dead letters, by default all, for another try, and counts them';

CREATE FUNCTION mdm_events.discard(publisher text, ids bigint[] DEFAULT NULL)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_discard';
COMMENT ON FUNCTION mdm_events.discard IS 'deletes dead letters, by default all, and counts them';

CREATE FUNCTION mdm_events.resync(handler text, backfill boolean DEFAULT true)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_resync';
COMMENT ON FUNCTION mdm_events.resync IS 'accepts a gap, or starts a restored handler, and backfills';
-- Tables that a subscription writes to.

CREATE FUNCTION mdm_events.internal_upstreams()
    RETURNS TABLE (subscription text, state text, tables_copying bigint, last_message_at timestamptz,
                   last_error text, hint text)
    LANGUAGE c ROWS 5 AS 'MODULE_PATHNAME', 'mdm_events_upstreams';
COMMENT ON FUNCTION mdm_events.internal_upstreams IS 'internal: the rows of upstreams';

CREATE VIEW mdm_events.upstreams AS SELECT * FROM mdm_events.internal_upstreams();
COMMENT ON VIEW mdm_events.upstreams IS 'the state of each subscription that feeds a captured table';

CREATE FUNCTION mdm_events.before_replicated_truncate() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_before_replicated_truncate';
COMMENT ON FUNCTION mdm_events.before_replicated_truncate IS 'internal: captures the rows that a subscription truncates';
-- Testing a sink.

CREATE FUNCTION mdm_events.test_sink(name text, timeout interval DEFAULT '10 s')
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_test_sink';
COMMENT ON FUNCTION mdm_events.test_sink IS 'connects and authenticates to a sink''s peer, sending no message';

-- pg_write_all_data opens every table, and whoever can write ours can make a worker run as any role.
CREATE FUNCTION mdm_events.guard_write() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_guard_write';
COMMENT ON FUNCTION mdm_events.guard_write IS 'internal: lets only administrators write the extension''s tables';

DO $$
DECLARE
    name regclass;
BEGIN
    FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'mdm_events'::regnamespace AND relkind = 'r' LOOP
        EXECUTE format('CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON %s '
                       'EXECUTE FUNCTION mdm_events.guard_write()', name);
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER guard', name);
    END LOOP;
END
$$;
-- Privileges, and whatever else must come last to cover every object.

CREATE FUNCTION mdm_events.grant_usage(role regrole)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_grant_usage';
COMMENT ON FUNCTION mdm_events.grant_usage IS 'lets a role call the functions and read the views';

CREATE FUNCTION mdm_events.revoke_usage(role regrole)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_revoke_usage';
COMMENT ON FUNCTION mdm_events.revoke_usage IS 'takes back grant_usage; the role''s handlers go on running';

-- A privilege on these makes DROP ROLE refuse, in every database.
CREATE VIEW mdm_events.internal_owns_a_handler AS SELECT WHERE false;
COMMENT ON VIEW mdm_events.internal_owns_a_handler IS 'internal: granted to each role that owns a handler';
CREATE VIEW mdm_events.internal_may_use_a_sink AS SELECT WHERE false;
COMMENT ON VIEW mdm_events.internal_may_use_a_sink IS 'internal: granted to each role that was granted a sink';

CREATE FUNCTION mdm_events.warn_of_server_problems()
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'mdm_events_warn_of_server_problems';
SELECT mdm_events.warn_of_server_problems();
DROP FUNCTION mdm_events.warn_of_server_problems;

-- pg_restore --jobs loads an extension's tables in any order. So the foreign keys of those that are dumped
-- cascade, but do not check; the configuration lock keeps their rows consistent.
DO $$
DECLARE
    checker record;
BEGIN
    FOR checker IN
        SELECT tgrelid::regclass AS relation, tgname AS name
        FROM pg_trigger JOIN pg_extension ON tgrelid = ANY (extconfig)
        WHERE extname = 'mdm_events' AND tgfoid = '"RI_FKey_check_ins"'::regproc
    LOOP
        EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', checker.relation, checker.name);
    END LOOP;
END
$$;

-- A publication FOR ALL TABLES takes in our tables too, and one with no replica identity then refuses updates.
DO $$
DECLARE
    name regclass;
BEGIN
    FOR name IN
        SELECT oid FROM pg_class c
        WHERE relnamespace = 'mdm_events'::regnamespace AND relkind = 'r' AND relreplident = 'd'
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', name);
    END LOOP;
END
$$;

DROP PROCEDURE mdm_events.register_configuration;

COMMENT ON SCHEMA mdm_events IS 'streams master data as events and documents';
COMMENT ON FUNCTION mdm_events.configuration_changed IS 'internal: tells the workers of a change';

DO $$
DECLARE
    found_object record;
BEGIN
    FOR found_object IN
        SELECT oid::regclass AS name, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS kind
        FROM pg_class
        WHERE relnamespace = 'mdm_events'::regnamespace AND relkind IN ('r', 'p', 'S')
          AND obj_description(oid, 'pg_class') IS NULL
    LOOP
        EXECUTE format('COMMENT ON %s %s IS %L', found_object.kind, found_object.name,
                       'internal: use the functions and views');
    END LOOP;

    -- ALTER DEFAULT PRIVILEGES may have opened the new tables to some role.
    FOR found_object IN
        SELECT DISTINCT c.oid::regclass AS name, a.grantee::regrole AS grantee
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.relnamespace = 'mdm_events'::regnamespace AND a.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', found_object.name, found_object.grantee);
    END LOOP;
END
$$;

REVOKE ALL ON SCHEMA mdm_events FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA mdm_events FROM PUBLIC;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA mdm_events FROM PUBLIC;
REVOKE ALL ON ALL ROUTINES IN SCHEMA mdm_events FROM PUBLIC;

GRANT USAGE ON SCHEMA mdm_events TO pg_monitor;
GRANT SELECT ON mdm_events.handlers, mdm_events.watches, mdm_events.publishers, mdm_events.sinks,
    mdm_events.status, mdm_events.capture_status, mdm_events.backfills TO pg_monitor;
GRANT EXECUTE ON FUNCTION mdm_events.internal_status, mdm_events.internal_capture_status, mdm_events.diagnose,
    mdm_events.metrics TO pg_monitor;
GRANT SELECT ON mdm_events.upstreams, mdm_events.metric_values TO pg_monitor;
GRANT EXECUTE ON FUNCTION mdm_events.internal_upstreams, mdm_events.internal_metric_values TO pg_monitor;
