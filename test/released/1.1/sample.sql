-- What `make freeze` stores of a release: each kind of configuration, and events that wait for paused publishers.
CREATE TABLE country (code text PRIMARY KEY, name text);
CREATE TABLE household (id int PRIMARY KEY, name text);
CREATE TABLE person (
    id bigint PRIMARY KEY,
    household_id int REFERENCES household,
    country text REFERENCES country,
    system text,
    name text,
    email text,
    tags text[],
    balance numeric,
    deleted_at timestamptz
);
INSERT INTO country VALUES ('NO', 'Norge');

SELECT mdm_events.define_entity('household', layer => 'master', master_view => 'homes');
SELECT mdm_events.define_entity('person', deleted_when => 'deleted_at is not null', meta => '{"source_system": "system"}');
SELECT mdm_events.define_membership('person', 'household');
SELECT mdm_events.create_sink('unused', 'kafka',
    '{"bootstrap.servers": "127.0.0.1:1", "schema.registry.url": "http://127.0.0.1:1"}');

SELECT mdm_events.create_handler('crm', max_wait => '1 h');
SELECT mdm_events.watch('crm', 'person', $$new.system is not in {'test'}$$);
SELECT mdm_events.create_publisher('events', 'crm');
SELECT mdm_events.create_publisher('links', 'crm', root => 'household', format => 'match360');
SELECT mdm_events.create_publisher('documents', 'crm', root => 'household', include_when => 'name is not null');
SELECT mdm_events.add_child('documents', 'person', order_by => '{name}');
SELECT mdm_events.add_lookup('documents', 'country', under => 'person');
SELECT mdm_events.mask('documents', 'person', 'email', 'redact');

CREATE VIEW card AS
SELECT h.id, h.name, (SELECT sum(balance) FROM person p WHERE p.household_id = h.id) AS balance FROM household h;
SELECT mdm_events.create_publisher('cards', 'crm', root => 'card', options => '{"changes": 1}');
SELECT mdm_events.mask('cards', 'card', 'name', 'redact');
SELECT mdm_events.create_publisher('avro', 'crm', root => 'household', sink => 'unused', target => 'homes',
    enabled => false, options => '{"encoding": "avro", "envelope": false, "key": "plain", "topic": {"partitions": 1}}');

SELECT mdm_events.create_handler('audit');
SELECT mdm_events.watch('audit', 'person');
SELECT mdm_events.create_publisher('failing', 'audit', filter => '100 / balance > 0');

-- These are delivered, so the cursors stand in the middle of the store.
INSERT INTO household VALUES (1, 'Fjord'), (2, 'Dal'), (5, 'Fjorden');
INSERT INTO person VALUES (1, 1, 'NO', 'shop', 'Åse', 'a@example.org', '{a,NULL}', 0.00);
SELECT mdm_events.flush();

SELECT mdm_events.pause(name) FROM unnest('{events,links,documents,cards}'::text[]) name;
BEGIN;
SET LOCAL mdm_events.scope = 'BATCH';
SET LOCAL mdm_events.correlation_id = 'load-1';
INSERT INTO person VALUES (2, 1, NULL, 'web', E'"Bo"\n', NULL, NULL, 1e30), (3, 2, 'NO', 'test', 'Cy', NULL, '{}', 5);
UPDATE person SET household_id = 2, balance = 1 WHERE id = 1;
COMMIT;
UPDATE person SET deleted_at = '2031-05-06 07:08:09+00' WHERE id = 2;
UPDATE person SET id = 4 WHERE id = 3;
DELETE FROM person WHERE id = 1;
BEGIN;
SELECT mdm_events.record_merge('household', '1', '5');
DELETE FROM household WHERE id = 5;
COMMIT;

SELECT mdm_events.create_publisher('republished', 'crm', root => 'household');
SELECT mdm_events.pause('republished');
SELECT mdm_events.republish('republished', '2');
SELECT mdm_events.flush('audit');
