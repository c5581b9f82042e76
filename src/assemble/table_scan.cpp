#include "assemble/table_scan.h"

#include "assemble/indexed_keys.h"
#include "assemble/key_lookup.h"
#include "assemble/row_conditions.h"
#include "assemble/table_locks.h"
#include "assemble/tree_tables.h"
#include "assemble/view/assembler.h"
#include "catalog/load.h"
#include "core/columns.h"
#include "core/text.h"
#include "expr/filter.h"
#include "expr/router.h"
#include "pg/partial_row.h"
#include "pg/sql.h"
#include "pg/transaction.h"

namespace mdm::assemble {

namespace {

constexpr size_t max_page_bytes = 8 << 20;

ShapePtr keyed_shape(const catalog::Entity& entity) {
    ShapePtr shape = catalog::shape_of(entity);
    if (shape->key.empty()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat("entity ", in_quotes(entity.name), " cannot be backfilled, because it has no key"),
                    "Add a primary key, or name a key with mdm_events.define_entity.");
    }
    return shape;
}

// Live changes wait for a backfill's query, and a filter in one is not held to mdm_events.filter_timeout.
void run_for_a_limited_time(const std::function<void()>& queries) {
    pg::run_within(std::chrono::seconds(10), queries, [] {
        return Error(sqlstate::program_limit_exceeded, "the filter of the backfill took too long");
    });
}

class TableScan final : public Scan {
  public:
    TableScan(const catalog::Config& config, const catalog::Publisher& publisher,
              const catalog::Entity& entity, const std::string& filter_text, Reading reading)
        : publisher_id_(publisher.id),
          reading_(reading),
          shape_(keyed_shape(entity)),
          scan_(shape_),
          router_(config, entity, shape_, &publisher),
          encoder_(shape_) {
        table_.add(entity, shape_);
        if (publisher.traits().documents && !publisher.include_when.text.empty()) {
            include_when_.emplace(publisher.include_when,
                                  concat("include_when of publisher ", in_quotes(publisher.name)), *shape_);
        }
        if (!filter_text.empty()) {
            filter_.emplace(catalog::Filter{filter_text, {}}, "filter of the backfill", *shape_);
            indexed_.emplace(project(*shape_, shape_->key), shape_, *filter_, run_for_a_limited_time);
        }
    }

    uint32_t main_table() const override { return shape_->relid; }

    Page read(const std::string& after, size_t rows, const Transaction& transaction) override {
        Page page;
        const auto read_once = [&](bool careful) {
            table_.read([&] { page = read_page(after, rows, transaction, careful); });
        };
        const auto error = pg::permanent_error_of([&] { read_once(false); });
        if (error) {
            // The careful read meets the error again, and gives it to the row at fault.
            read_once(true);
        }
        return page;
    }

  private:
    // A careful read gives each row a subtransaction, so that one that fails becomes a dead letter.
    Page read_page(const std::string& after, size_t rows, const Transaction& transaction, bool careful) {
        retract_ = include_when_ && is_retracting(publisher_id_);
        Page page{.chunk = nullptr, .last_key = after};
        ChunkWriter writer;
        const auto full = [&] { return page.rows_read >= rows || writer.size() >= max_page_bytes; };
        const auto take = [&](std::string_view row_key, const pg::Datums& row) {
            page.last_key = key_ = row_key;
            const expr::Change change{nullptr, &row, &transaction, &context_, ++page.rows_read, true};
            if (!careful) {
                add(change, false, writer);
            } else if (const auto error = pg::attempt([&] { add(change, true, writer); })) {
                add_failed(change, *error, writer);
            }
            return !full();
        };
        if (const auto found = indexed_ ? indexed_->read(after, rows) : std::nullopt) {
            const std::vector<std::string_view> keys(found->keys.begin(), found->keys.end());
            Probe(*shape_, compare_key(*shape_), attnums_of(*shape_), JoinForm::ordered)
                .run(keys, [&](uint32_t index, const pg::Datums& row) { return take(keys[index], row); });
            // The place has to pass the keys whose rows have gone since they were found.
            if (!full() && !keys.empty()) {
                page.last_key = keys.back();
                page.rows_read = std::max(page.rows_read, keys.size());
            }
            page.finished = found->is_last && (keys.empty() || page.last_key == keys.back());
        } else {
            scan_.read(after, rows, take);
            page.finished = !full();
        }
        page.chunk = writer.finish();
        return page;
    }

    void add(const expr::Change& change, bool careful, ChunkWriter& writer) {
        if (filter_ && !filter_->test(*change.new_row)) {
            return;
        }
        if (reading_ == Reading::every_key) {
            const std::span<const expr::Route> routes = router_.route(change, expr::OnError::propagate);
            pack_key_alone();
            write(change, routes.empty() ? Audience() : routes.front().audience, event_flag::has_new, writer);
            return;
        }
        if (retract_ && !include_when_->test(*change.new_row)) {
            pack_key_alone();
            write(change, {{publisher_id_, {}}}, event_flag::has_new | event_flag::was_deleted, writer);
            return;
        }
        for (const expr::Route& route : router_.route(change, expr::OnError::propagate)) {
            if (route.audience.empty()) {
                continue;
            }
            if (careful) {
                const std::string error = encode_what_fits(*change.new_row);
                write(change, pg::with_encoding_error(route.audience, error), route.flags, writer);
            } else {
                encoder_.encode_change(nullptr, change.new_row, packed_row_);
                write(change, route.audience, route.flags, writer);
            }
        }
    }

    // The filter's error is the one that is reported, even if a value cannot be encoded either.
    void add_failed(const expr::Change& change, const Error& error, ChunkWriter& writer) {
        if (!error.permanent()) {
            throw Error(error);
        }
        encode_what_fits(*change.new_row);
        write(change, {{publisher_id_, error.message()}}, event_flag::has_new, writer);
    }

    std::string encode_what_fits(const pg::Datums& row) {
        return pg::encode_what_fits(encoder_, *shape_, nullptr, &row, packed_row_);
    }

    void pack_key_alone() {
        std::vector<Value> row(shape_->columns.size(), {.state = Value::State::unavailable});
        const std::vector<Value> key_values = unpack_values(key_);
        for (size_t i = 0; i < key_values.size(); ++i) {
            row[shape_->key[i]] = key_values[i];
        }
        packed_row_.clear();
        for (const Value& value : row) {
            pack_value(packed_row_, value);
        }
    }

    void write(const expr::Change& change, const Audience& audience, uint16_t flags,
               ChunkWriter& writer) const {
        writer.add(PackedEvent{shape_.get(),
                               change.transaction,
                               change.context,
                               &audience,
                               change.ordinal,
                               EventType::insert,
                               static_cast<uint16_t>(flags | event_flag::backfill),
                               packed_row_.view(),
                               {}});
    }

    int32_t publisher_id_;
    Reading reading_;
    ShapePtr shape_;
    SteadyTables table_;
    KeyOrderScan scan_;
    expr::Router router_;
    std::optional<expr::RowFilter> filter_;
    std::optional<IndexedKeys> indexed_;
    std::optional<expr::RowFilter> include_when_;  // of a publisher that can say that a root is gone
    bool retract_ = false;                         // consumers may hold roots that are outside it
    pg::RowEncoder encoder_;
    Context context_;
    std::string_view key_;  // of the row being added
    Buffer packed_row_;
};

}  // namespace

std::unique_ptr<Scan> make_scan(const catalog::Config& config, const catalog::Publisher& publisher,
                                int32_t entity_id, const std::string& filter, Reading reading) {
    if (publisher.root_is_view) {
        return view::make_view_scan(config, publisher, filter);
    }
    return std::make_unique<TableScan>(config, publisher, config.entity(entity_id), filter, reading);
}

}  // namespace mdm::assemble
