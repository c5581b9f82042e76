// Publishers: create, alter and drop.
#include "api/access.h"
#include "api/capturable.h"
#include "api/entity_rows.h"
#include "api/lost_events.h"
#include "api/reconfiguration.h"
#include "api/row_change.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "api/table_names.h"
#include "api/view_tables.h"
#include "catalog/load.h"
#include "pg/text.h"
#include "sink/sink.h"
#include "store/jobs.h"
#include "store/repairs.h"
#include "worker/control/stream.h"

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Publisher;

constexpr auto failure_names = std::to_array<std::string_view>({"dead_letter", "stop"});

std::string sink_for(const Config& config, const std::string& given) {
    if (config.find_sink(given) != nullptr) {
        return given;
    }
    if (is_built_in_sink(given)) {
        return to_lower(given);
    }
    Names built_in;
    for (const sink::SinkType* type : sink::all_types()) {
        if (type->built_in) {
            built_in.emplace_back(type->name);
        }
    }
    throw Error(sqlstate::undefined_object, concat(titled("sink", given), " does not exist"),
                concat("Make it with mdm_events.create_sink, or use one that is built in: ",
                       join(built_in, ", "), "."));
}

// With no root, a column must be in one of the tables that are watched by now, if any is.
void check_published(const Config& config, const catalog::Handler& handler, Oid root, const Names& columns) {
    if (root != InvalidOid || handler.watches.size() == 1) {
        check_columns(root != InvalidOid ? root : config.entity(handler.watches[0].entity_id).relid, columns);
        return;
    }
    for (const std::string& column : columns) {
        const auto has_it = [&](const catalog::Watch& watch) {
            lock_table(config.entity(watch.entity_id).relid);
            return catalog::shape_of(config.entity(watch.entity_id))->find(column).has_value();
        };
        if (!handler.watches.empty() && std::ranges::none_of(handler.watches, has_it)) {
            throw Error(sqlstate::undefined_column,
                        concat("no table that ", titled("handler", handler.name), " watches has a ",
                               titled("column", column)),
                        "Watch its table first. Letter case matters.");
        }
    }
}

RowChange publisher_row(const Call& call, const Config& config, const catalog::Handler& handler, Oid root) {
    const std::string what = titled("publisher", call.text("name"));
    check_range(call, "batch_size", 1, 1'000'000, what);
    check_interval(call, "max_retry_timeout", "0", "10 years", what);
    check_interval(call, "retry_delay", "1 ms", "1 day", what);
    if (call.has("include_when") && root == InvalidOid) {
        throw Error(sqlstate::invalid_parameter_value, concat(what, " has no root for include_when to test"),
                    "Give it a root, or use filter.");
    }
    RowChange row(call, "publisher");
    row.copy({"enabled", "batch_size", "max_retry_timeout", "retry_delay"});
    for (const char* list : {"columns", "old_columns"}) {
        check_published(config, handler, root, call.optional_texts(list).value_or(Names{}));
        row.copy_list(list);
        if (call.changes(list) && keeps_former_names()) {
            row.set(concat("former_", list), std::optional<Names>());
        }
    }
    // A plan knows them as meta_<name>, so they are often written that way.
    row.copy_list("meta_columns", [](const std::string& word) {
        return keyword("meta column", to_lower(word).starts_with("meta_") ? word.substr(5) : word,
                       meta_names);
    });
    row.copy_keyword("processor", std::span(catalog::processor_names).subspan(1));
    row.copy_keyword("on_failure", failure_names);
    if (call.has("sink")) {
        row.set("sink", sink_for(config, call.text("sink")));
    }
    if (constexpr size_t max_target = 1000; call.optional_text("target").value_or("").size() > max_target) {
        throw Error(sqlstate::name_too_long, concat("the target of ", what, " is too long"),
                    concat("It can have at most ", max_target, " bytes."));
    }
    return row;
}

void copy_expressions(const Call& call, int32_t id) {
    copy_expression(call, "filter", {.publisher_id = id});
    copy_expression(call, "include_when", {.publisher_id = id});
}

bool names_columns(const Call& call) {
    return call.has("columns") || call.has("old_columns") || call.has("filter") || call.has("include_when");
}

// Deletes the nodes that could not be read, as dropping their tables would have.
void repair_tree(const Publisher& publisher) {
    std::vector<int64_t> sound;
    for (const catalog::Node& node : publisher.nodes) {
        sound.push_back(node.id);
    }
    pg::query("DELETE FROM mdm_events.node WHERE publisher_id = $1 AND id <> ALL ($2)",
              {publisher.id, sound});
    store::mark_stale(publisher.id, "a table of its tree was dropped");
}

void create_publisher(const Call& call) {
    call.require({"name", "handler", "sink", "enabled", "batch_size", "on_failure", "options"});
    const std::string name = call.text("name");
    check_name("publisher", name);
    const Oid root = call.has("root") ? call.table("root") : InvalidOid;
    if (root == InvalidOid && names_columns(call)) {
        lock_tables_ahead(call.text("handler"));
    } else if (is_view(root)) {
        lock_view_ahead(root);
    }
    Reconfiguration change;
    const Config& config = change.before();
    const catalog::Handler& handler = handler_named(config, call.text("handler"));
    if (skip_existing(config.find_publisher(name) != nullptr, call.flag("if_not_exists"),
                      titled("publisher", name))) {
        return;
    }
    std::optional<int32_t> root_id;
    if (root != InvalidOid) {
        check_readable(handler, root);
        root_id = is_view(root) ? ensure_view_entity(config, root) : ensure_entity(root);
    }
    RowChange row = publisher_row(call, config, handler, root);
    row.set("name", name);
    row.set("handler_id", handler.id);
    row.set("root_id", root_id);
    row.set("format", to_lower(call.optional_text("format").value_or(root_id ? "document" : "event")));
    row.set("target", call.optional_text("target").value_or(name));
    row.merge_options();
    const int32_t id = row.insert();
    copy_expressions(call, id);
    worker::start_publisher(id);
    change.finish();
}

// Whether the messages for the same rows would differ.
bool reshaped(const Publisher& now, const Publisher& old) {
    return now.format != old.format || now.columns != old.columns || now.old_columns != old.old_columns ||
           now.include_when.text != old.include_when.text;
}

void alter_publisher(const Call& call) {
    call.allow_reset({"filter", "columns", "old_columns", "meta_columns", "include_when", "processor",
                      "max_retry_timeout", "retry_delay", "options"});
    if (names_columns(call)) {
        lock_tables_ahead({}, call.text("name"));
    }
    Reconfiguration change;
    const Config& config = change.before();
    const Publisher* old = publisher_to_change(call, config, "name");
    if (old == nullptr) {
        return;
    }
    if (old->damage == catalog::Damage::lost_node) {
        repair_tree(*old);
    } else {
        catalog::undamaged(*old);
    }
    RowChange row = publisher_row(call, config, config.handler_of(*old),
                                  old->root_id != 0 ? config.entity(old->root_id).relid : InvalidOid);
    if (call.has("new_name")) {
        copy_new_name(call, row, "publisher", config.find_publisher(call.text("new_name")) != nullptr);
    }
    if (call.has("format")) {
        row.set("format", to_lower(call.text("format")));
    }
    if (call.has("target") || (call.has("sink") && sink_for(config, call.text("sink")) != old->sink)) {
        row.copy({"target"});
        row.set("target_schema", std::optional<std::string>());
    }
    row.merge_options(old->options);
    row.update(old->id);
    copy_expressions(call, old->id);
    // A publisher whose target has gone can still be turned off.
    if (!call.has_only({"name", "enabled", "if_exists"}) || call.flag("enabled")) {
        change.touch_publisher(old->id);
        if (old->root_is_view && repair_view(old->root_id)) {
            mark_view_reshaped(config, old->root_id);
        }
    }
    change.finish();
    const catalog::ConfigPtr changed = catalog::current_config();
    const Publisher& now = changed->publishers.at(old->id);
    if (reshaped(now, *old)) {
        mark_reshaped(*old, "its format, columns or include_when changed");
    }
    note_new_spelling(*changed, now, *old);
    if (now.include_when.text != old->include_when.text) {
        pg::query("UPDATE mdm_events.stale SET retract = true WHERE publisher_id = $1", {old->id});
    }
}

void drop_publisher(const Call& call) {
    Reconfiguration change;
    if (const Publisher* publisher = publisher_to_change(call, change.before(), "name")) {
        warn_of_lost_events(publisher->id);
        pg::query("DELETE FROM mdm_events.publisher WHERE id = $1", {publisher->id});
        change.finish();
    }
}

}  // namespace

MDM_SQL_COMMAND(create_publisher)
MDM_SQL_COMMAND(alter_publisher)
MDM_SQL_COMMAND(drop_publisher)

}  // namespace mdm::api
