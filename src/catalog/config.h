// The configuration of one database, as plain structs. No PostgreSQL header is needed to use them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "catalog/format_traits.h"
#include "core/clock.h"
#include "core/error.h"
#include "core/shape.h"

namespace mdm::catalog {

using ColumnList = std::vector<ColumnRef>;

// An expression as its author wrote it. Empty text is no filter.
struct Filter {
    struct Rename {
        int32_t entity_id = 0;
        std::string written;
        std::string current;  // empty once the column is dropped
    };
    std::string text;
    std::vector<Rename> renames;  // columns that have changed their name since
};

// A table that a view reads, at any depth.
struct ViewTable {
    int32_t entity_id = 0;
    ColumnList key;           // * as it was when the view was followed: see assemble/view/plan.h
    bool whole_rows = false;  // the view shows any column that the table gains
    bool gives_key = false;   // each key of the view is a key of this table
    bool is_root = false;
};

// Every captured table has one, whether or not define_entity was called. So has a view that is a publisher's
// root, though it gives no events of its own.
struct Entity {
    int32_t id = 0;
    uint32_t relid = 0;
    bool defined = false;
    std::string name;
    Layer layer = Layer::instance;
    std::string master_view;
    ColumnList key;  // empty: the table's primary key, whatever that is at the time
    std::vector<std::pair<Meta, ColumnRef>> meta;
    Filter deleted_when;
    Filter active_when;
    bool purge_table_on_truncate = false;  // option "on_truncate": "table"
    std::string options = "{}";            // *
    bool is_view = false;
    std::vector<ViewTable> view_tables;

    const ViewTable* view_table(int32_t entity_id) const;
};

struct Watch {
    int32_t entity_id = 0;
    Filter filter;
};

struct Handler {
    int32_t id = 0;
    std::string name;
    uint32_t owner = 0;
    bool enabled = true;
    bool started = false;  // false in a restored dump, until resync
    bool streaming = true;
    Duration max_wait{};
    int32_t batch_size = 0;
    uint32_t scopes = 0;  // a bit per Scope
    Filter filter;
    EventType hard_delete = EventType::purge;
    Duration retention{};
    std::vector<Watch> watches;

    const Watch* watch(int32_t entity_id) const;
};

enum class NodeKind : uint8_t { root, child, lookup };

// One table's place in a publisher's tree.
struct Node {
    int32_t id = 0;   // 0 for the root
    int parent = -1;  // index into Publisher::nodes
    std::vector<int> children;
    NodeKind kind = NodeKind::root;
    std::string name;
    std::string path;  // dotted names from the root; empty for the root
    int32_t entity_id = 0;
    // * A row belongs under a parent row where these are equal, pair by pair.
    ColumnList own_columns;
    ColumnList parent_columns;
    std::optional<ColumnList> columns;      // * absent: all
    std::optional<ColumnList> old_columns;  // * absent: as columns
    ColumnList order_by;                    // * before the key
    std::vector<bool> descending;           // * per order_by
};

enum class MaskMethod : uint8_t { null, redact, hmac };
inline constexpr auto mask_method_names = std::to_array<std::string_view>({"null", "redact", "hmac"});

struct Mask {
    int32_t entity_id = 0;
    ColumnRef column;
    MaskMethod method = MaskMethod::null;
    std::string secret_file;
    bool earlier = false;  // another mask's column as it used to be, which stored events may still hold
};

// What a publisher has lost, where a table was dropped unseen or our tables were changed by hand.
enum class Damage : uint8_t { none, lost_node, lost_root };

enum class Processor : uint8_t { none, simple, batching, grouping };
inline constexpr auto processor_names =
    std::to_array<std::string_view>({"", "simple", "batching", "grouping"});

struct Publisher {
    int32_t id = 0;
    std::string name;
    int32_t handler_id = 0;
    int32_t root_id = 0;  // an entity; 0 for none
    bool root_is_view = false;
    std::string format;
    std::string sink;           // a Sink's name, or a built-in type
    std::string sink_type;      // *
    std::string sink_options;   // *
    std::string target;         // * may hold ${meta....}
    std::string target_schema;  // * for database sinks, as resolved at set-up
    bool enabled = true;
    bool paused = false;
    Filter filter;
    Filter include_when;
    // * With a root these are also nodes[0]'s. With none they name columns of any watched entity.
    std::optional<std::vector<std::string>> columns;
    std::optional<std::vector<std::string>> old_columns;
    std::optional<std::vector<Meta>> meta_columns;  // *
    Processor processor = Processor::none;
    int32_t batch_size = 0;
    std::optional<Duration> max_retry_timeout;
    std::optional<Duration> retry_delay;
    bool stop_on_failure = false;
    std::string options = "{}";  // *
    // Parents come before their children. With a root it is nodes[0]; with none, each watched entity that
    // has something nested under it is a node of kind root.
    std::vector<Node> nodes;
    std::vector<int32_t> implied_entities;  // that its format or view brings in, such as a master's records
    std::vector<Mask> masks;                // *
    Damage damage = Damage::none;           // it then sends nothing

    FormatTraits traits() const { return traits_of_format(format); }
    bool publishes_membership() const { return traits().subject == FormatTraits::Subject::membership; }
    bool publishes_objects() const { return traits().subject == FormatTraits::Subject::objects; }
};

// How long an event may wait for company.
inline Duration gathering_time(const Handler& handler, const Publisher& publisher) {
    const bool gathers =
        handler.streaming && handler.batch_size > 1 && publisher.processor != Processor::simple;
    return gathers ? handler.max_wait : Duration();
}

// What is wrong with a damaged publisher, and the way out.
Error damage_error(const Publisher& publisher);
// Throws that error for one that is damaged.
const Publisher& undamaged(const Publisher& publisher);

struct Sink {
    int32_t id = 0;
    std::string name;
    std::string type;
    std::string options;
    std::vector<uint32_t> grantees;
};

struct MasterData;

// Fields marked * are left empty when the configuration is read as of a point in the WAL: their values can be
// TOASTed, and vacuum does not keep old TOAST rows for decoding.
struct Config {
    std::map<int32_t, Entity> entities;
    std::map<int32_t, Handler> handlers;
    std::map<int32_t, Publisher> publishers;
    std::map<int32_t, Sink> sinks;  // *
    std::shared_ptr<const MasterData> master_data;

    const Entity& entity(int32_t id) const { return entities.at(id); }
    const Handler& handler_of(const Publisher& publisher) const { return handlers.at(publisher.handler_id); }
    const Entity* find_entity(uint32_t relid) const;
    const Handler* find_handler(std::string_view name) const;
    const Publisher* find_publisher(std::string_view name) const;
    const Sink* find_sink(std::string_view name) const;

    // The entities whose events a publisher gets, and those that a handler captures. Ascending ids.
    std::vector<int32_t> entities_of(const Publisher& publisher) const;
    std::vector<int32_t> entities_of(const Handler& handler) const;
    // Those, and a root that is a view.
    bool covers(const Publisher& publisher, int32_t entity_id) const;
    // The tables in which a backfill finds its keys, ascending. A row that leaves one unseen leaves its key
    // behind.
    std::vector<int32_t> key_tables_of(const Publisher& publisher) const;
    bool keys_depend_on(const Publisher& publisher, int32_t entity_id) const {
        return std::ranges::binary_search(key_tables_of(publisher), entity_id);
    }
    // Those of every handler that is enabled and started.
    std::set<int32_t> captured_entities() const;
};

using ConfigPtr = std::shared_ptr<const Config>;

// Throws: 'publisher "name" <problem>'.
[[noreturn]] void refuse(const Publisher& publisher, std::string_view problem, std::string hint);

}  // namespace mdm::catalog
