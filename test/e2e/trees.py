"""A tree described once: it sets a publisher up, and gives the plain SQL query that its documents must equal."""

import json
from dataclasses import dataclass, field


def parse(text):
    """Keeps a fraction's digits, so that 1.0 and 1.00 differ."""
    return json.loads(text, parse_float=lambda digits: ("number", digits))


def key_of(key):
    return tuple(json.dumps(value) if isinstance(value, list | dict) else value for _, value in sorted(key.items()))


@dataclass
class Node:
    table: str
    name: str = ""
    on: dict[str, str] = field(default_factory=dict)  # own column -> the parent's
    lookup: bool = False
    key: tuple[str, ...] = ("id",)
    where: str = "true"
    order_by: tuple[str, ...] = ()
    under: list["Node"] = field(default_factory=list)

    def document_sql(self, depth=0):
        alias, inner = f"r{depth}", f"r{depth + 1}"
        nested = []
        for node in self.under:
            joined = " AND ".join(f"{inner}.{own} = {alias}.{parent}" for own, parent in node.on.items())
            value = node.document_sql(depth + 1)
            if not node.lookup:
                value = f"coalesce(jsonb_agg({value} ORDER BY {', '.join(node.order_by + node.key)}), '[]')"
            rows = f"FROM {node.table} {inner} WHERE {joined} AND ({node.where})"
            nested.append(f"'{node.name or node.table}', (SELECT {value} {rows})")
        return f"to_jsonb({alias}) || jsonb_build_object({', '.join(nested)})"

    def expected(self, db):
        db.execute("SET jit = off")
        key = ", ".join(f"'{column}', {column}" for column in self.key)
        query = f"SELECT jsonb_build_object({key})::text, ({self.document_sql()})::text FROM {self.table} r0"
        return {key_of(parse(key)): parse(value) for key, value in db.rows(f"{query} WHERE {self.where}")}

    def add_to(self, db, publisher, path=None):
        for node in self.under:
            own, parent = list(node.on), list(node.on.values())
            via, referenced = (parent, own) if node.lookup else (own, parent)
            arguments = {"name": node.name or node.table, "under": path, "via": via, "referenced": referenced}
            if node.order_by:
                arguments["order_by"] = list(node.order_by)
            call(db, "add_lookup" if node.lookup else "add_child", publisher, node.table, **arguments)
            node.add_to(db, publisher, ".".join(filter(None, [path, arguments["name"]])))


def child(table, on, *under, **more):
    return Node(table, on=on, under=list(under), **more)


def lookup(table, on, *under, **more):
    return Node(table, on=on, lookup=True, under=list(under), **more)


def root(table, *under, **more):
    return Node(table, under=list(under), **more)


def call(db, function, *positional, **named):
    values = [json.dumps(value) if isinstance(value, dict) else value for value in (*positional, *named.values())]
    arguments = ["%s"] * len(positional) + [f"{name} => %s" for name in named]
    return db.value(f"SELECT mdm_events.{function}({', '.join(arguments)})", values)


def publish(db, tree, name="docs", handler="h", max_wait="1 h", **arguments):
    """By default only flush() closes a batch, so a test decides what one holds."""
    call(db, "create_handler", handler, max_wait=max_wait, if_not_exists=True)
    with db.session.transaction():
        call(db, "create_publisher", name, handler=handler, root=tree.table, **arguments)
        tree.add_to(db, name)


def publish_events(db, name, *tables, **arguments):
    call(db, "create_handler", "h", max_wait="5 ms")
    for table in tables:
        call(db, "watch", "h", table)
    call(db, "create_publisher", name, handler="h", **arguments)


def table_messages(db, table="docs", after=0):
    return [parse(text) for text in db.column(f"SELECT value::text FROM {table} WHERE seq > {after} ORDER BY seq")]


def topic_messages(kafka, topic):
    return [parse(message.value) for message in kafka.read(topic) if message.value is not None]


def current_documents(messages):
    """What a consumer holds after these messages. Versions must rise for each key."""
    versions, documents = {}, {}
    for message in messages:
        key = key_of(message["key"])
        assert message["version"] > versions.get(key, 0), f"the version of {key} fell: {message}"
        versions[key] = message["version"]
        documents[key] = message["document"]
    return {key: document for key, document in documents.items() if document is not None}


class Consumer:
    """Follows a publisher with a table sink, and checks it against the tree's query after each step."""

    def __init__(self, db, tree, name="docs", **arguments):
        self.db, self.tree, self.name = db, tree, name
        self.messages = []
        self._seq = 0
        publish(db, tree, name, **arguments)

    def _take(self):
        new = table_messages(self.db, self.name, self._seq)
        self._seq = self.db.value(f"SELECT coalesce(max(seq), 0) FROM {self.name}")
        self.messages += new
        return new

    def read(self):
        """Flushes, and returns the messages that are new."""
        self.db.flush()
        return self._take()

    def check(self):
        """Compares what has arrived with the query. Returns the last new message of each key."""
        new = self._take()
        assert self.db.rows("SELECT key, error FROM mdm_events.dead_letters") == []
        assert current_documents(self.messages) == self.tree.expected(self.db)
        keys = [key_of(message["key"]) for message in new]
        return {key[0] if len(key) == 1 else key: message for key, message in zip(keys, new, strict=True)}

    def step(self, sql):
        """Runs statements in one transaction, flushes and checks."""
        self.db.execute(sql)
        self.db.flush()
        return self.check()
