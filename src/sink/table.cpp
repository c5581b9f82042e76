// The table sink: messages become rows of ordinary tables, in the transaction that moves the cursor.
#include <map>

#include "core/target_pattern.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "pg/user_code.h"
#include "sink/database/table_readback.h"
#include "sink/database/table_rows.h"
#include "sink/database/table_setup.h"
#include "sink/database/target.h"

namespace mdm::sink {

namespace {

using database::OutputTable;

constexpr size_t max_statement_bytes = size_t{1} << 20;
// This worker also serves other publishers, so it retries rather than wait long for a lock.
constexpr const char* lock_timeout = "1s";
// How many more expired rows one round of maintenance deletes than were written since the last.
constexpr uint64_t spare_deletions = 200'000;

class TableSink final : public DatabaseSink {
  public:
    explicit TableSink(const Spec& spec)
        : config_(spec.kept_config),
          handler_(spec.config.handler_of(spec.publisher)),
          captured_(database::captured_tables(spec.config, handler_)),
          schema_(spec.publisher.target_schema),
          routed_(TargetPattern(spec.publisher.target).routed()),
          payload_(spec.payload),
          retention_(database::read_retention(spec)),
          timeout_(pg::read_timeout(spec.publisher_options)) {
        for (const TableLayout& layout : payload_.tables) {
            written_[layout.target] = 0;
        }
        if (payload_.tables.empty()) {
            for (const std::string& target : database::possible_routes(spec, spec.publisher.target)) {
                written_[target] = 0;
            }
        }
    }

    void write(const Messages& messages, std::span<const Unit> /*units*/) override {
        const pg::Deadline deadline(timeout_);
        const pg::LocalSettings settings;
        settings.set("lock_timeout", lock_timeout);
        std::map<std::string, OutputTable> tables;
        database::for_each_target(messages, max_statement_bytes, [&](const std::string& target, auto part) {
            const TableLayout* layout = find_layout(target);
            if (!tables.contains(target)) {
                tables.emplace(target, prepare(target, layout));
            }
            write_part(tables.at(target), layout, messages, part);
            written_[target] += part.size();
        });
    }

    void maintain() override {
        if (!retention_) {
            return;
        }
        const pg::Deadline deadline(timeout_);
        const pg::LocalSettings settings;
        settings.set("lock_timeout", lock_timeout);
        for (auto& entry : written_) {
            const std::optional<OutputTable> table = database::open_table(place_of(entry.first));
            if (table) {
                pg::run_user_code(
                    handler_.owner, pg::role_to_write(handler_.owner, table->relid), schema_, [&] {
                        database::delete_expired(*table, now() - *retention_, entry.second + spare_deletions);
                    });
            }
            entry.second = 0;
        }
    }

  private:
    const TableLayout* find_layout(const std::string& target) const {
        const auto found = std::ranges::find(payload_.tables, target, &TableLayout::target);
        return found == payload_.tables.end() ? nullptr : &*found;
    }

    ResolvedTarget place_of(const std::string& target) const {
        const TableLayout* layout = find_layout(target);
        return {layout != nullptr && !layout->schema.empty() ? layout->schema : schema_, target};
    }

    OutputTable prepare(const std::string& target, const TableLayout* layout) const {
        const ResolvedTarget place = place_of(target);
        std::optional<OutputTable> table = database::open_table(place);
        if (!table && !routed_ && layout == nullptr) {
            throw Error(
                sqlstate::undefined_table,
                concat("target table ", database::quoted(place), " does not exist"),
                "Create it again, or give the publisher a target with alter_publisher. Nothing is lost.");
        }
        if (!table) {
            table = database::create_table(place, layout, handler_.owner);
        }
        database::check_not_captured(table->relid, captured_, handler_);
        if (layout != nullptr) {
            return database::widened(std::move(*table), *layout, handler_.owner);
        }
        database::check_columns(*table, nullptr);
        return std::move(*table);
    }

    void write_part(const OutputTable& table, const TableLayout* layout, const Messages& messages,
                    database::MessageList part) {
        const pg::ScratchMemory memory;
        try {
            pg::run_user_code(handler_.owner, pg::role_to_write(handler_.owner, table.relid), schema_, [&] {
                if (layout != nullptr) {
                    database::write_rows(table, *layout, messages, part, plans_);
                } else {
                    database::insert_messages(table, payload_.syntax, messages, part, plans_);
                }
            });
        } catch (const Error& error) {
            throw Error(error.code(), concat("cannot write to table ", table.name, ": ", error.message()),
                        error.hint(), error.detail());
        }
    }

    catalog::ConfigPtr config_;
    const catalog::Handler& handler_;
    std::set<Oid> captured_;
    std::string schema_;
    bool routed_;
    Payload payload_;
    std::optional<Duration> retention_;
    Duration timeout_;
    pg::KeptPlans plans_;
    std::map<std::string, uint64_t> written_;  // rows by target, since the last maintenance
};

}  // namespace

extern const SinkType table_sink{
    .name = "table",
    .built_in = true,
    .carrier = {.tables = true},
    .set_up = database::set_up_tables,
    .open_database = [](const Spec& spec) -> std::unique_ptr<DatabaseSink> {
        return std::make_unique<TableSink>(spec);
    },
    .read_back = database::read_table_back,
};

}  // namespace mdm::sink
