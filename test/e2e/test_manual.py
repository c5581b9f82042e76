"""The README, the guide and the demo, run as a reader would run them."""

import hmac
import json
import re
import sys
import uuid
from datetime import date

import pytest

from harness import ROOT, manual
from harness.system import run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_readme_from_a_server_with_default_settings(make_cluster, kafka):
    cluster = make_cluster(dict.fromkeys(["wal_level", "shared_preload_libraries", "output_plugin_libraries"]))
    db = cluster.create_database(extension=False)
    before = len(kafka.read("crm.customers"))

    assert manual.run_page(ROOT / "README.md", db.script, cluster.restart, kafka.bootstrap) == 1

    [message] = kafka.read("crm.customers")[before:]
    assert message.json["document"] == db.value("SELECT value -> 'document' FROM customer_events")


def test_guide(cluster, kafka):
    db = cluster.create_database(extension=False)
    before = len(kafka.read("crm.parties"))

    assert manual.run_page(ROOT / "docs/guide.md", db.script, cluster.restart, kafka.bootstrap) == 8

    messages = kafka.read("crm.parties")
    assert len(messages) == before + 2
    assert {message.json["document"]["name"] for message in messages} == {"Ada Berg", "Noor"}


def test_avro_page(db, kafka, registry):
    db.script("""CREATE TABLE party(id int PRIMARY KEY, born date); INSERT INTO party VALUES (7, '1815-12-10');
                 SELECT mdm_events.create_handler('crm')""")
    topic = uuid.uuid4().hex

    def psql(script):
        return db.script(script.replace("http://localhost:8081", registry.url).replace("crm.customers", topic))

    manual.run_page(ROOT / "docs/avro.md", psql, db.cluster.restart, kafka.bootstrap)
    db.flush()
    assert [registry.decode(each.value) for each in kafka.read(topic)] == [{"id": 7, "born": date(1815, 12, 10)}]


def test_verify_page(db):
    db.script("""CREATE TABLE party(id int PRIMARY KEY); INSERT INTO party VALUES (7);
                 SELECT mdm_events.create_handler('crm');
                 SELECT mdm_events.create_publisher('customers', 'crm', 'party')""")
    manual.run_page(ROOT / "docs/verify.md", db.script, db.cluster.restart, "")
    assert db.column("SELECT value -> 'document' FROM customers") == [{"id": 7}]


def test_views_page(db):
    assert manual.run_page(ROOT / "docs/views.md", db.script, db.cluster.restart, "") == 2


def test_reference_has_every_function_view_and_setting(db):
    page = ROOT / "docs/sql-reference.md"
    signatures = [each for block in manual.blocks(page) for each in re.split(r"\n(?=\w)", block.text.strip())]
    db.execute("CREATE SCHEMA manual")
    for signature in signatures:
        result = "" if "RETURNS" in signature else " RETURNS void"
        db.execute(f"CREATE FUNCTION manual.{signature}{result} LANGUAGE plpgsql AS 'BEGIN END'")
    functions = """
        SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid) FROM pg_proc
        WHERE pronamespace = %s::regnamespace AND proname !~ '^internal_' AND prorettype <> 'trigger'::regtype
        ORDER BY 1"""
    assert db.rows(functions, ["manual"]) == db.rows(functions, ["mdm_events"])

    views = db.rows("""
        SELECT relname, string_agg(attname, ', ' ORDER BY attnum) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'mdm_events'::regnamespace AND relkind = 'v' AND relname !~ '^internal_' GROUP BY 1""")
    text = page.read_text()
    assert [name for name, columns in views if not re.search(rf"`{name}` \|.*\| `{columns}` \|", text)] == []
    settings = db.column("SELECT name FROM pg_settings WHERE name ^@ 'mdm_events.'")
    assert settings and [name for name in settings if f"`{name}`" not in text] == []


def test_example_of_a_mask_runs_for_an_ordinary_owner(db):
    [example] = [block.text for block in manual.blocks(ROOT / "docs/documents.md") if block.section == "Masks"]
    db.cluster.write_secret("mask-key", "key")
    db.script("CREATE ROLE ann LOGIN; GRANT CREATE ON SCHEMA public TO ann; SELECT mdm_events.grant_usage('ann')")
    ann = db.as_user("ann")
    ann.script(f"""
        CREATE TABLE customer (id int PRIMARY KEY, email text);
        INSERT INTO customer VALUES (7, 'ada@example.com');
        SELECT mdm_events.create_handler('crm'), mdm_events.create_publisher('customers', 'crm', 'customer');
        {example}""")
    masked = ann.value("SELECT mdm_events.preview('customers', '7') #>> '{document,email}'")
    assert masked == hmac.digest(b"key", b"ada@example.com", "sha256").hex()


def test_demo_prints_the_same_documents_from_a_table_and_from_kafka(kafka):
    def documents(*arguments):
        output = run([sys.executable, ROOT / "scripts/demo.py", *arguments])
        return sorted(re.findall(r"=> (?:party|customer_card) (.*), version \d+\n((?: {7}.*\n)+)", output))

    from_table = documents()
    assert [json.loads(key)["id"] for key, _ in from_table] == [7] * 8 + [8] * 6
    assert sum("Türkiye" in text for _, text in from_table) == 2
    assert sum(text.strip() == "null" for _, text in from_table) == 2
    assert documents(f"--kafka={kafka.bootstrap}") == from_table
    assert documents("--upstream=local") == from_table


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
