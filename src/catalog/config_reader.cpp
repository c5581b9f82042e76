// A row that refers to one that is gone is left out, as the cascade would have done. Where that changes what
// a publisher sends, the publisher is marked as damaged. Either way, every other publisher goes on.
#include "catalog/config_reader.h"

#include "catalog/master_data.h"
#include "pg/extension.h"
#include "pg/sql.h"
#include "pg/text.h"

extern "C" {
#include <catalog/pg_class.h>
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
}

namespace mdm::catalog {

Reader::Reader(std::vector<Oid> dropped_tables)
    : whole_(!HistoricSnapshotActive()), dropped_tables_(std::move(dropped_tables)) {
    const Oid table = pg::own_relation("handler");
    snapshot_ = pg::call([&] { return RegisterSnapshot(GetCatalogSnapshot(table)); });
}

Reader::~Reader() {
    if (!pg::unwinding()) {
        UnregisterSnapshot(snapshot_);
    }
}

void Reader::scan(const char* table, const std::function<void(const pg::Tuple&)>& visit) {
    // A table is absent while the extension's script is creating or dropping it.
    if (const Oid relid = pg::own_relation(table); OidIsValid(relid)) {
        tables_read_.push_back(relid);
        pg::scan_table(relid, snapshot_, visit);
    }
}

ColumnRef Reader::column(const Entity& entity, const std::string& name) {
    const char* server_name = pg::to_server(name);
    const int16_t attnum = pg::call([&] { return get_attnum(entity.relid, server_name); });
    missed_a_name_ = missed_a_name_ || attnum == InvalidAttrNumber;
    return {name, entity.relid, attnum};
}

bool Reader::table_exists(Oid relid) {
    const bool exists = pg::call([&] { return get_rel_relkind(relid); }) != '\0' ||
                        std::ranges::count(dropped_tables_, relid) > 0;
    missed_a_name_ = missed_a_name_ || !exists;
    return exists;
}

ColumnList Reader::columns(const Entity& entity, const std::vector<std::string>& names) {
    ColumnList list;
    for (const std::string& name : names) {
        list.push_back(column(entity, name));
    }
    return list;
}

std::optional<ColumnList> Reader::columns(const Entity& entity,
                                          const std::optional<std::vector<std::string>>& names) {
    return names ? std::optional(columns(entity, *names)) : std::nullopt;
}

namespace {

using Names = std::vector<std::string>;

template <typename Enum, size_t count>
Enum keyword(const std::array<std::string_view, count>& names, std::string_view word) {
    const auto value = parse_keyword<Enum>(names, word);
    if (!value) {
        throw Error(sqlstate::data_corrupted,
                    concat("the configuration holds the unknown keyword ", in_quotes(word)));
    }
    return *value;
}

std::optional<Duration> duration(const pg::Tuple& row, const char* column) {
    const auto value = row.find(column);
    return value ? std::optional(pg::duration_of(*value)) : std::nullopt;
}

Names names(const pg::Tuple& row, const char* column) {
    return row.texts(column).value_or(Names());
}

std::vector<bool> booleans(Datum array) {
    Datum* elements = nullptr;
    int count = 0;
    pg::call([&] {
        deconstruct_array(DatumGetArrayTypeP(array), BOOLOID, 1, true, TYPALIGN_CHAR, &elements, nullptr,
                          &count);
    });
    std::vector<bool> flags(elements, elements + count);
    return flags;
}

template <typename Object>
Object* find(std::map<int32_t, Object>& objects, int32_t id) {
    const auto found = objects.find(id);
    return found == objects.end() ? nullptr : &found->second;
}

Entity read_entity(Reader& reader, const pg::Tuple& row) {
    Entity entity{.id = row.integer("id"),
                  .relid = row.oid("source"),
                  .defined = row.boolean("defined"),
                  .name = row.text("name"),
                  .layer = keyword<Layer>(layer_names, row.text("layer")),
                  .master_view = row.text("master_view"),
                  .purge_table_on_truncate = row.text("on_truncate") == "table"};
    entity.is_view = pg::call([&] { return get_rel_relkind(entity.relid); }) == RELKIND_VIEW;
    entity.key = reader.columns(entity, names(row, "key"));
    const Names metas = names(row, "meta_names");
    const ColumnList columns = reader.columns(entity, names(row, "meta_columns"));
    for (size_t i = 0; i < metas.size(); ++i) {
        entity.meta.emplace_back(keyword<Meta>(meta_names, metas[i]), columns.at(i));
    }
    if (reader.whole()) {
        entity.options = row.json("options");
    }
    return entity;
}

Handler read_handler(const pg::Tuple& row) {
    Handler handler{.id = row.integer("id"),
                    .name = row.text("name"),
                    .owner = row.oid("owner"),
                    .enabled = row.boolean("enabled"),
                    .streaming = row.boolean("streaming"),
                    .max_wait = pg::duration_of(row.datum("max_wait")),
                    .batch_size = row.integer("batch_size"),
                    .hard_delete = keyword<EventType>(event_type_names, row.text("hard_delete")),
                    .retention = pg::duration_of(row.datum("retention"))};
    for (const std::string& scope :
         row.texts("scopes").value_or(Names(scope_names.begin(), scope_names.end()))) {
        handler.scopes |= 1U << static_cast<unsigned>(keyword<Scope>(scope_names, scope));
    }
    return handler;
}

void read_delivery_fields(const Config& config, const pg::Tuple& row, Publisher& publisher) {
    const Sink* sink = config.find_sink(publisher.sink);
    publisher.sink_type = sink != nullptr ? sink->type : publisher.sink;
    publisher.sink_options = sink != nullptr ? sink->options : "{}";
    publisher.target = row.text("target");
    publisher.target_schema = row.text("target_schema");
    publisher.columns = row.texts("columns");
    publisher.old_columns = row.texts("old_columns");
    publisher.options = row.json("options");
    if (const auto metas = row.texts("meta_columns")) {
        auto& list = publisher.meta_columns.emplace();
        for (const std::string& name : *metas) {
            list.push_back(keyword<Meta>(meta_names, name));
        }
    }
}

Publisher read_publisher(Reader& reader, const Config& config, const pg::Tuple& row) {
    Publisher publisher{.id = row.integer("id"),
                        .name = row.text("name"),
                        .handler_id = row.integer("handler_id"),
                        .root_id = row.integer("root_id"),
                        .format = row.text("format"),
                        .sink = row.text("sink"),
                        .enabled = row.boolean("enabled"),
                        .paused = row.boolean("paused"),
                        .processor = keyword<Processor>(processor_names, row.text("processor")),
                        .batch_size = row.integer("batch_size"),
                        .max_retry_timeout = duration(row, "max_retry_timeout"),
                        .retry_delay = duration(row, "retry_delay"),
                        .stop_on_failure = row.text("on_failure") == "stop"};
    if (reader.whole()) {
        read_delivery_fields(config, row, publisher);
    }
    if (publisher.root_id != 0 && !config.entities.contains(publisher.root_id)) {
        publisher.damage = Damage::lost_root;
        publisher.root_id = 0;
    }
    if (publisher.root_id != 0) {
        const Entity& root = config.entity(publisher.root_id);
        publisher.root_is_view = root.is_view;
        for (const ViewTable& table : root.view_tables) {
            publisher.implied_entities.push_back(table.entity_id);
        }
        publisher.nodes.push_back({.name = root.name,
                                   .entity_id = root.id,
                                   .columns = reader.columns(root, publisher.columns),
                                   .old_columns = reader.columns(root, publisher.old_columns)});
    }
    return publisher;
}

// A node whose parent is not known yet.
struct LooseNode {
    Node node;
    int32_t publisher_id = 0;
    int32_t parent_id = 0;
    int32_t top_entity_id = 0;
    Names parent_columns;
};

LooseNode read_node(Reader& reader, const Config& config, const pg::Tuple& row) {
    LooseNode loose{.node = {.id = row.integer("id"),
                             .kind = row.text("kind") == "lookup" ? NodeKind::lookup : NodeKind::child,
                             .name = row.text("name"),
                             .entity_id = row.integer("entity_id")},
                    .publisher_id = row.integer("publisher_id"),
                    .parent_id = row.integer("parent_id"),
                    .top_entity_id = row.integer("top_entity_id")};
    if (reader.whole() && config.entities.contains(loose.node.entity_id)) {
        const Entity& entity = config.entity(loose.node.entity_id);
        loose.node.own_columns = reader.columns(entity, names(row, "own_columns"));
        loose.node.columns = reader.columns(entity, row.texts("columns"));
        loose.node.old_columns = reader.columns(entity, row.texts("old_columns"));
        loose.node.order_by = reader.columns(entity, names(row, "order_by"));
        loose.node.descending = booleans(row.datum("descending"));
        loose.node.descending.resize(loose.node.order_by.size());
        loose.parent_columns = names(row, "parent_columns");
    }
    return loose;
}

void attach(Reader& reader, const Config& config, Publisher& publisher, LooseNode loose) {
    std::vector<Node>& nodes = publisher.nodes;
    const auto parent = std::ranges::find_if(nodes, [&](const Node& node) {
        const bool under_top = loose.parent_id == 0 && publisher.root_id == 0;
        return node.id == loose.parent_id && (!under_top || node.entity_id == loose.top_entity_id);
    });
    Node& node = loose.node;
    if (!config.entities.contains(node.entity_id) ||
        (parent == nodes.end() && !config.entities.contains(loose.top_entity_id))) {
        publisher.damage = std::max(publisher.damage, Damage::lost_node);
        return;
    }
    node.parent = static_cast<int>(parent - nodes.begin());
    if (parent == nodes.end()) {
        nodes.push_back({.name = config.entity(loose.top_entity_id).name, .entity_id = loose.top_entity_id});
    }
    Node& above = nodes[node.parent];
    above.children.push_back(static_cast<int>(nodes.size()));
    node.path = above.path.empty() ? node.name : concat(above.path, '.', node.name);
    node.parent_columns = reader.columns(config.entity(above.entity_id), loose.parent_columns);
    nodes.push_back(std::move(node));
}

void read_trees(Reader& reader, Config& config) {
    std::map<int32_t, LooseNode> nodes;  // by id, which puts parents first
    reader.scan("node",
                [&](const pg::Tuple& row) { nodes[row.integer("id")] = read_node(reader, config, row); });
    for (auto& [id, loose] : nodes) {
        if (Publisher* publisher = find(config.publishers, loose.publisher_id)) {
            attach(reader, config, *publisher, std::move(loose));
        }
    }
}

Filter* owner_of_expression(Config& config, const pg::Tuple& row) {
    const std::string purpose = row.text("purpose");
    if (row.find("publisher_id")) {
        Publisher* publisher = find(config.publishers, row.integer("publisher_id"));
        if (publisher == nullptr) {
            return nullptr;
        }
        return purpose == "include_when" ? &publisher->include_when : &publisher->filter;
    }
    if (row.find("handler_id")) {
        Handler* handler = find(config.handlers, row.integer("handler_id"));
        if (handler == nullptr) {
            return nullptr;
        }
        if (!row.find("entity_id")) {
            return &handler->filter;
        }
        const auto watch = std::ranges::find(handler->watches, row.integer("entity_id"), &Watch::entity_id);
        return watch == handler->watches.end() ? nullptr : &watch->filter;
    }
    Entity* entity = find(config.entities, row.integer("entity_id"));
    if (entity == nullptr) {
        return nullptr;
    }
    return purpose == "deleted_when" ? &entity->deleted_when : &entity->active_when;
}

void read_expressions(Reader& reader, Config& config) {
    std::map<int32_t, Filter> filters;
    std::map<std::pair<int32_t, int32_t>, std::string> parts;
    reader.scan("expression_part", [&](const pg::Tuple& row) {
        parts[{row.integer("expression_id"), row.integer("part")}] = row.text("text");
    });
    for (const auto& [place, text] : parts) {
        filters[place.first].text += text;
    }
    reader.scan("expression_rename", [&](const pg::Tuple& row) {
        filters[row.integer("expression_id")].renames.push_back(
            {row.integer("entity_id"), row.text("written_name"), row.text("current_name")});
    });
    reader.scan("expression", [&](const pg::Tuple& row) {
        if (Filter* filter = owner_of_expression(config, row)) {
            *filter = std::move(filters[row.integer("id")]);
        }
    });
}

void read_sinks(Reader& reader, Config& config) {
    reader.scan("sink", [&](const pg::Tuple& row) {
        config.sinks[row.integer("id")] = {row.integer("id"), row.text("name"), row.text("type"),
                                           row.json("options")};
    });
    reader.scan("sink_grant", [&](const pg::Tuple& row) {
        if (Sink* sink = find(config.sinks, row.integer("sink_id"))) {
            sink->grantees.push_back(row.oid("grantee"));
        }
    });
}

// A mask hides the column that has its name now. The number that is stored with it may be that of an earlier
// column, dropped or in a replaced table, and finds that one in stored events whatever they call it. The
// number of a live column is not used, because a restore renumbers columns.
void read_masks(Reader& reader, Config& config) {
    using Place = std::tuple<int32_t, Oid, int16_t>;  // a publisher, and the stored number
    std::set<Place> present;
    std::vector<std::pair<Publisher*, Mask>> absent;
    reader.scan("masked", [&](const pg::Tuple& row) {
        Publisher* publisher = find(config.publishers, row.integer("publisher_id"));
        if (publisher == nullptr) {
            return;
        }
        const Entity* entity = find(config.entities, row.integer("entity_id"));
        const ColumnRef stored{row.text("column_name"), row.oid("relid"), DatumGetInt16(row.datum("attnum"))};
        const ColumnRef named =
            entity != nullptr ? reader.column(*entity, stored.name) : ColumnRef{stored.name};
        Mask mask{row.integer("entity_id"), named, keyword<MaskMethod>(mask_method_names, row.text("method")),
                  row.text("secret_file")};
        if (named.attnum != 0) {
            present.emplace(publisher->id, stored.relid, stored.attnum);
            publisher->masks.push_back(mask);
        }
        const bool live = stored.relid == named.relid &&
                          pg::call([&] { return get_atttype(stored.relid, stored.attnum); }) != InvalidOid;
        if (named.attnum == 0 || !live) {
            mask.column = live ? named : stored;
            mask.earlier = named.attnum != 0 || live;
            absent.emplace_back(publisher, std::move(mask));
        }
    });
    for (auto& [publisher, mask] : absent) {
        mask.earlier =
            mask.earlier || present.contains({publisher->id, mask.column.relid, mask.column.attnum});
        publisher->masks.push_back(std::move(mask));
    }
}

void read_view_tables(Reader& reader, Config& config) {
    reader.scan("view_table", [&](const pg::Tuple& row) {
        Entity* view = find(config.entities, row.integer("view_id"));
        const Entity* table = find(config.entities, row.integer("entity_id"));
        if (view != nullptr && table != nullptr) {
            view->view_tables.push_back(
                {table->id, reader.whole() ? reader.columns(*table, names(row, "key")) : ColumnList(),
                 row.boolean("whole_rows"), row.boolean("gives_key"), row.boolean("is_root")});
        }
    });
}

void read_handlers(Reader& reader, Config& config) {
    reader.scan("handler",
                [&](const pg::Tuple& row) { config.handlers[row.integer("id")] = read_handler(row); });
    reader.scan("started_handler", [&](const pg::Tuple& row) {
        if (Handler* handler = find(config.handlers, row.integer("handler_id"))) {
            handler->started = true;
        }
    });
    reader.scan("watched", [&](const pg::Tuple& row) {
        Handler* handler = find(config.handlers, row.integer("handler_id"));
        if (handler != nullptr && config.entities.contains(row.integer("entity_id"))) {
            handler->watches.push_back({.entity_id = row.integer("entity_id")});
        }
    });
}

}  // namespace

ConfigPtr read_config(Reader& reader) {
    auto config = std::make_shared<Config>();
    reader.scan("entity", [&](const pg::Tuple& row) {
        if (reader.table_exists(row.oid("source"))) {
            config->entities[row.integer("id")] = read_entity(reader, row);
        }
    });
    read_view_tables(reader, *config);
    read_handlers(reader, *config);
    if (reader.whole()) {
        read_sinks(reader, *config);
    }
    reader.scan("publisher", [&](const pg::Tuple& row) {
        if (config->handlers.contains(row.integer("handler_id"))) {
            config->publishers[row.integer("id")] = read_publisher(reader, *config, row);
        }
    });
    read_trees(reader, *config);
    read_expressions(reader, *config);
    read_master_data(reader, *config);
    if (reader.whole()) {
        read_masks(reader, *config);
    }
    return config;
}

}  // namespace mdm::catalog
