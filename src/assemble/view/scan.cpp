// A view's backfill pages through the keys of its root tables, one table after the other. The view itself is
// read when the documents are sent.
#include <deque>

#include "assemble/indexed_keys.h"
#include "assemble/view/assembler.h"
#include "assemble/view/view_reader.h"
#include "catalog/load.h"
#include "core/columns.h"
#include "expr/filter.h"
#include "pg/sql.h"
#include "pg/transaction.h"

namespace mdm::assemble::view {

namespace {

// The table, with only the columns that the view shows as its key.
ShapePtr key_shape_of(const catalog::Entity& table, const Step& root) {
    const ShapePtr whole = catalog::shape_of(table);
    Shape shape{.entity_id = table.id, .relid = table.relid};
    for (const int16_t attnum : root.key) {
        shape.key.push_back(static_cast<uint16_t>(shape.columns.size()));
        shape.columns.push_back(
            whole->columns.at(whole->find({.relid = table.relid, .attnum = attnum}).value()));
    }
    return seal_shape(shape);
}

class ViewScan final : public Scan {
  public:
    ViewScan(const catalog::Config& config, const catalog::Publisher& publisher, const std::string& filter)
        : publisher_id_(publisher.id),
          view_(config, publisher, Options(publisher.options, publisher.name)),
          key_shape_(project(*view_.shape, view_.shape->key)) {
        if (!filter.empty()) {
            filter_.emplace(catalog::Filter{filter, {}}, "filter of the backfill", *view_.shape);
            reader_.emplace(view_, filter_->attnums());
        }
        std::set<std::pair<Oid, std::vector<int16_t>>> seen;
        for (const Step& step : view_.plan.steps) {
            if (step.parent < 0 && seen.emplace(step.relid, step.key).second) {
                const ShapePtr keys = key_shape_of(*config.find_entity(step.relid), step);
                roots_.emplace_back(keys);
                if (filter_) {
                    indexed_.emplace_back(keys, view_.shape, *filter_,
                                          std::bind_front(&ViewCode::run, &view_.code));
                }
            }
        }
    }

    uint32_t main_table() const override { return view_.plan.steps.front().relid; }

    // A place is the number of a root table, and then a key in it.
    Page read(const std::string& after, size_t rows, const Transaction& transaction) override {
        ByteReader place(after);
        const size_t root = place.done() ? 0 : place.varint();
        KeyPage page{.is_last = true};
        const std::vector<std::string>& keys = page.keys;
        std::vector<bool> wanted;
        view_.tables.read([&] {
            if (root < roots_.size()) {
                page = read_keys(root, std::string(place.rest()), rows);
            }
            wanted.assign(keys.size(), !filter_);
            if (filter_) {
                apply_filter({keys.begin(), keys.end()}, 0, wanted);
            }
        });
        const bool root_done = page.is_last;
        Buffer next;
        append_varint(next, root_done ? root + 1 : root);
        next.append(root_done ? "" : keys.back());
        // An empty table counts as a row, since a page that has read none does not move the place.
        return {.chunk = events_for(keys, wanted, transaction),
                .last_key = std::string(next.view()),
                .rows_read = keys.empty() && root + 1 < roots_.size() ? 1 : keys.size(),
                .finished = root_done && root + 1 >= roots_.size()};
    }

  private:
    KeyPage read_keys(size_t root, const std::string& after, size_t rows) {
        if (auto found = filter_ ? indexed_[root].read(after, rows) : std::nullopt) {
            return std::move(*found);
        }
        KeyPage page;
        roots_[root].read(after, rows, [&](std::string_view key, const pg::Datums&) {
            page.keys.emplace_back(key);
            return true;
        });
        page.is_last = page.keys.size() < rows;
        return page;
    }

    // A root on which the view or the filter fails is taken. Sending it then makes its dead letter, if it
    // needs one. NOLINTNEXTLINE(misc-no-recursion): it halves
    void apply_filter(const std::vector<std::string_view>& keys, size_t first, std::vector<bool>& wanted) {
        const auto error = pg::permanent_error_of([&] {
            reader_.value().read(keys, [&](uint32_t index, const pg::Datums& row) {
                wanted[first + index] = wanted[first + index] || filter_.value().test(row);
                return true;
            });
        });
        if (error && keys.size() == 1) {
            wanted[first] = true;
        } else if (error) {
            const auto middle = keys.begin() + std::ssize(keys) / 2;
            apply_filter({keys.begin(), middle}, first, wanted);
            apply_filter({middle, keys.end()}, first + keys.size() / 2, wanted);
        }
    }

    std::shared_ptr<Chunk> events_for(const std::vector<std::string>& keys, const std::vector<bool>& wanted,
                                      const Transaction& transaction) const {
        // Consumers that are out of date may hold roots that the view no longer has.
        const bool retract =
            !pg::query("SELECT FROM mdm_events.stale WHERE publisher_id = $1", {publisher_id_}).rows.empty();
        const auto flags = static_cast<uint16_t>(event_flag::has_new | event_flag::backfill |
                                                 (retract ? event_flag::was_deleted : 0));
        const Context context;
        const Audience audience{{publisher_id_, {}}};
        ChunkWriter writer;
        for (size_t index = 0; index < keys.size(); ++index) {
            if (wanted[index]) {
                writer.add(PackedEvent{key_shape_.get(),
                                       &transaction,
                                       &context,
                                       &audience,
                                       index + 1,
                                       EventType::insert,
                                       flags,
                                       keys[index],
                                       {}});
            }
        }
        return writer.finish();
    }

    int32_t publisher_id_;
    BoundView view_;
    ShapePtr key_shape_;
    std::deque<KeyOrderScan> roots_;
    std::optional<expr::RowFilter> filter_;
    std::optional<ViewReader> reader_;  // for the filter
    std::deque<IndexedKeys> indexed_;   // with a filter, one for each of roots_
};

}  // namespace

std::unique_ptr<Scan> make_view_scan(const catalog::Config& config, const catalog::Publisher& publisher,
                                     const std::string& filter) {
    return std::make_unique<ViewScan>(config, publisher, filter);
}

}  // namespace mdm::assemble::view
