// Findings about expressions that name a column which is not there.
#include "api/access.h"
#include "api/diagnose/findings.h"
#include "core/expression_text.h"
#include "core/options.h"
#include "expr/expression.h"
#include "expr/filter.h"
#include "expr/unknown_columns.h"
#include "pg/text.h"
#include "pg/transaction.h"

namespace mdm::api {
namespace {

// It may be text in the wrong quotes, and pg_monitor is shown no part of an expression.
std::string shown_name(const catalog::Handler& handler, const std::string& column) {
    return may_manage(handler) ? column : "...";
}

void report_if_invalid(Findings& findings, const std::string& subject, const std::function<void()>& read) {
    if (pg::attempt(read)) {
        findings.emplace(Severity::error, subject + " is no longer valid", "Set it again to see why.");
    }
}

void check_dropped_columns(Findings& findings, const catalog::Config& config,
                           const catalog::Handler& handler) {
    const std::vector<int32_t> captured = config.entities_of(handler);
    const auto check = [&](const catalog::Filter& filter, const std::string& subject) {
        for (const catalog::Filter::Rename& rename : filter.renames) {
            if (rename.current.empty() && std::ranges::count(captured, rename.entity_id) > 0) {
                findings.emplace(
                    Severity::error,
                    concat(subject, " needs the dropped ",
                           titled("column", shown_name(handler, rename.written)), " of ",
                           pg::qualified_name(config.entity(rename.entity_id).relid)),
                    "Set it again without that column, then call mdm_events.redrive for any dead letters.");
            }
        }
    };
    check(handler.filter, "filter of " + titled("handler", handler.name));
    for (const catalog::Watch& watch : handler.watches) {
        check(watch.filter, "a watch's filter in " + titled("handler", handler.name));
    }
    for (const int32_t id : captured) {
        const catalog::Entity& entity = config.entity(id);
        check(entity.deleted_when, "deleted_when of " + titled("entity", entity.name));
        check(entity.active_when, "active_when of " + titled("entity", entity.name));
    }
    for (const auto& [id, publisher] : config.publishers) {
        if (publisher.handler_id == handler.id && publisher.enabled) {
            check(publisher.filter, "filter of " + titled("publisher", publisher.name));
            check(publisher.include_when, "include_when of " + titled("publisher", publisher.name));
        }
    }
}

// In a template or a statement for all entities, such a column is null, and raises no error.
void check_templates(Findings& findings, const catalog::Config& config, const catalog::Publisher& publisher) {
    const catalog::Handler& handler = config.handler_of(publisher);
    const Options options(publisher.options, titled("publisher", publisher.name));
    for (const char* option : {"template", "statement"}) {
        const std::string subject = concat(option, " of ", titled("publisher", publisher.name));
        std::vector<std::string> names;
        const auto read_names = [&] {
            const std::string text = options.text(option).value_or("");
            for (const TextRange range : split_template({text, subject}).expressions) {
                std::ranges::copy(expr::column_names(text.substr(range.begin, range.end - range.begin)),
                                  std::back_inserter(names));
            }
        };
        report_if_invalid(findings, subject, read_names);
        for (const std::string& column : expr::unknown_columns(config, handler, {}, names)) {
            findings.emplace(
                Severity::warning,
                expr::unknown_column_problem(subject, shown_name(handler, column)) + ", so it is always null",
                "Correct it with mdm_events.alter_publisher.");
        }
    }
}

}  // namespace

void diagnose_filters(Findings& findings, const catalog::Config& config, const catalog::Handler& handler) {
    const auto check = [&](const catalog::Filter& filter, std::string_view kind, const std::string& name) {
        if (filter.text.empty()) {
            return;
        }
        const std::string subject = "filter of " + titled(kind, name);
        std::vector<std::string> names;
        report_if_invalid(findings, subject, [&] { names = expr::survey(filter.text).lacking; });
        for (const std::string& column : expr::unknown_columns(config, handler, filter, names)) {
            findings.emplace(
                Severity::error,
                expr::unknown_column_problem(subject, shown_name(handler, column)) +
                    ", so the events that it rejects become dead letters",
                concat("Correct it with mdm_events.alter_", kind,
                       ", then call mdm_events.redrive. Text goes in single quotes, and a meta column "
                       "is written meta.event_type."));
        }
    };
    if (config.entities_of(handler).empty()) {
        return;
    }
    check_dropped_columns(findings, config, handler);
    check(handler.filter, "handler", handler.name);
    for (const auto& entry : config.publishers) {
        const catalog::Publisher& publisher = entry.second;
        if (publisher.handler_id == handler.id && publisher.enabled) {
            check(publisher.filter, "publisher", publisher.name);
            check_templates(findings, config, publisher);
        }
    }
}

}  // namespace mdm::api
