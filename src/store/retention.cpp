#include "store/retention.h"

#include <numeric>

#include "pg/extension.h"
#include "pg/settings.h"
#include "pg/sql.h"
#include "pg/table_writer.h"
#include "pg/transaction.h"

extern "C" {
#include <access/detoast.h>
#include <access/htup_details.h>
#include <storage/lmgr.h>
#include <utils/rel.h>
}

namespace mdm::store {

namespace {

using namespace std::chrono_literals;

// Half the ring is enough for a full store. The other half lets segments close by age.
constexpr int full_segments = ring_size / 2;
constexpr int64_t row_overhead = 200;  // of a chunk, beside its events

int64_t max_size() {
    return int64_t{pg::settings.max_store_size_mb} << 20;
}

struct Waiting {
    int32_t publisher_id;
    Position position;
    bool in_gap;
    bool delivering;
};

// Runs `body` in a subtransaction, and returns false if it gave up on a lock. Other errors are passed on.
bool unless_locked(const std::function<void()>& body) {
    const std::optional<Error> error = pg::attempt(body);
    if (error && error->code() != sqlstate::lock_not_available &&
        error->code() != sqlstate::deadlock_detected) {
        throw Error(*error);
    }
    return !error;
}

// Visits the segment's chunks that any of these publishers has yet to pass.
void scan_needed(const Segment& segment, const std::vector<Waiting>& waiting,
                 const std::function<void(const pg::Tuple&)>& visit) {
    pg::Memory scratch;
    pg::scan_table(segment.table(), nullptr, [&](const pg::Tuple& chunk) {
        pg::check_for_interrupts();
        scratch.reset();
        const pg::InMemory in_scratch(scratch.get());
        const auto needs = [&](const Waiting& publisher) {
            return last_position(chunk) > publisher.position && events_for(chunk, publisher.publisher_id) > 0;
        };
        if (std::ranges::any_of(waiting, needs)) {
            visit(chunk);
        }
    });
}

class Ring {
  public:
    Ring(const catalog::Config& config, uint64_t lsn)
        : config_(config), lsn_(lsn), segments_(list_segments()) {}

    Retained apply_retention() {
        if (segments_.empty() || should_close(segments_.back())) {
            open_segment();
        }
        while (!is_empty(segments_.front()) || segments_.size() > 1) {
            if (!expired(segments_.front()) || !waiting_in(segments_.front()).empty() || !remove(0)) {
                break;
            }
        }
        enforce_cap();
        result_.current = segments_.back();
        result_.empty = segments_.size() == 1 && is_empty(segments_.back());
        return result_;
    }

  private:
    static bool is_empty(const Segment& segment) {
        return pg::execute(concat("SELECT FROM mdm_events.", segment.name(), " LIMIT 1")).rows.empty();
    }

    bool should_close(const Segment& segment) const {
        Duration retention = Duration::max();
        for (const auto& [id, handler] : config_.handlers) {
            retention = std::min(retention, handler.retention);
        }
        const bool old = now() - segment.opened_at > std::max<Duration>(retention / 8, 5s);
        return !is_empty(segment) && (segment.size() >= max_size() / full_segments ||
                                      (old && segments_.size() < full_segments - 1));
    }

    void open_segment() {
        if (!segments_.empty() && segments_.back().first_lsn >= lsn_) {
            return;
        }
        for (int number = 0; number < ring_size; ++number) {
            if (std::ranges::find(segments_, number, &Segment::number) == segments_.end()) {
                segments_.push_back({number, segments_.empty() ? 0 : lsn_, now()});
                pg::query("INSERT INTO mdm_events.segment VALUES ($1, $2, $3)",
                          {number, pg::Lsn{segments_.back().first_lsn}, segments_.back().opened_at});
                return;
            }
        }
    }

    static bool expired(const Segment& segment) {
        const std::string retained = concat(R"(
            SELECT FROM mdm_events.handler h, LATERAL (
                SELECT last_commit_time FROM mdm_events.)",
                                            segment.name(), R"(
                WHERE handler_id = h.id ORDER BY last_lsn DESC, last_ordinal DESC LIMIT 1) c
            WHERE clock_timestamp() - c.last_commit_time < h.retention LIMIT 1)");
        return pg::query(retained).rows.empty();
    }

    // The enabled publishers that have not passed all their events in the segment.
    static std::vector<Waiting> waiting_in(const Segment& segment) {
        const pg::Result result = pg::query(concat(R"(
            SELECT p.id, k.lsn, k.ordinal, k.gap IS NOT NULL, NOT (p.paused OR k.stopped) AND k.failing_since IS NULL
            FROM mdm_events.publisher p JOIN mdm_events.cursor k ON k.publisher_id = p.id, LATERAL (
                SELECT FROM mdm_events.)",
                                                   segment.name(), R"( c
                WHERE c.handler_id = p.handler_id AND (c.last_lsn, c.last_ordinal) > (k.lsn, k.ordinal)
                  AND p.id = ANY (c.publisher_ids) LIMIT 1) c
            WHERE p.enabled)"));
        std::vector<Waiting> waiting;
        for (const pg::ResultRow& row : result.rows) {
            waiting.push_back({static_cast<int32_t>(row.integer(0)),
                               {row.lsn(1), static_cast<uint64_t>(row.integer(2))},
                               row.boolean(3),
                               row.boolean(4)});
        }
        return waiting;
    }

    // Readers hold the ring's lock for moments, but a VACUUM or a user's own query can hold a segment for
    // long.
    bool lock(const Segment& segment) {
        const std::array relids{segment.table(), pg::own_relation("chunk")};
        const bool locked = unless_locked([&] {
            for (const Oid relid : relids) {
                pg::call([&] { LockRelationOid(relid, AccessExclusiveLock); });
            }
        });
        result_.unfinished = result_.unfinished || !locked;
        return locked;
    }

    // Returns false if it cannot be done now.
    bool remove(size_t index, bool only_if_passed = true) {
        const Segment segment = segments_[index];
        // replay holds the ring's lock until it commits, and may have moved a cursor back since we looked.
        if (!lock(segment) || (only_if_passed && !waiting_in(segment).empty())) {
            return false;
        }
        pg::execute(concat("TRUNCATE mdm_events.", segment.name()));
        pg::query("DELETE FROM mdm_events.segment WHERE number = $1", {segment.number});
        segments_.erase(segments_.begin() + static_cast<ptrdiff_t>(index));
        if (segments_.empty()) {
            open_segment();
        }
        return true;
    }

    int64_t size() const {
        return std::accumulate(segments_.begin(), segments_.end(), int64_t{0},
                               [](int64_t sum, const Segment& segment) { return sum + segment.size(); });
    }

    void enforce_cap() {
        for (size_t i = 0; i < segments_.size() && size() > max_size() && !result_.unfinished;) {
            i += waiting_in(segments_[i]).empty() && !is_empty(segments_[i]) && remove(i) ? 0 : 1;
        }
        warn_if_nearly_full();
        while (size() > max_size() && !is_empty(segments_.front()) && lock(segments_.front())) {
            std::vector<Waiting> waiting = waiting_in(segments_.front());
            std::erase_if(waiting, [](const Waiting& publisher) { return publisher.in_gap; });
            // One transaction can be larger than the cap. It is on disk already, so let it be delivered.
            if (size() - segments_.front().size() <= max_size() / 2 &&
                std::ranges::any_of(waiting, &Waiting::delivering)) {
                result_.unfinished = true;
                return;
            }
            if (!carry_forward(waiting) && !make_gap(waiting)) {
                return;
            }
            remove(0, false);
        }
    }

    void warn_if_nearly_full() const {
        static Tick quiet_until;
        const int64_t used = size();
        if (used < max_size() / 10 * 8 || steady_now() < quiet_until) {
            return;
        }
        for (const Waiting& waiting : waiting_in(segments_.front())) {
            if (const auto publisher = config_.publishers.find(waiting.publisher_id);
                !waiting.in_gap && publisher != config_.publishers.end()) {
                quiet_until = steady_now() + 1min;
                pg::report(WARNING,
                           concat("the event store is ", used * 100 / max_size(), "% full, and publisher ",
                                  in_quotes(publisher->second.name), " still needs its oldest events"),
                           "See mdm_events.status for why it is behind, or raise mdm_events.max_store_size. "
                           "When the store is full, the publisher turns to gap.");
            }
        }
    }

    // A slow publisher with few events must not lose them because the rest of their segment is only retained.
    bool carry_forward(const std::vector<Waiting>& waiting) {
        if (waiting.empty() || segments_.size() < 2) {
            return waiting.empty();
        }
        const Segment& from = segments_[0];
        int64_t bytes = 0;
        scan_needed(from, waiting, [&](const pg::Tuple& chunk) {
            const Datum events = chunk.datum("events");
            bytes += row_overhead + static_cast<int64_t>(pg::call([&] { return toast_datum_size(events); }));
        });
        if (bytes > std::min(from.size() / 2, max_size() / full_segments)) {
            return false;
        }
        pg::TableWriter next(segments_[1].table());
        scan_needed(from, waiting, [&](const pg::Tuple& chunk) {
            // Its running totals would count the chunks that stay behind.
            std::array<Datum, chunk_columns_without_totals> row{};
            for (size_t column = 0; column < row.size(); ++column) {
                row[column] =
                    chunk.datum(NameStr(TupleDescAttr(RelationGetDescr(next.table()), column)->attname));
            }
            next.insert_unseen_by_decoding(next.form(row));
        });
        next.finish();
        segments_[1].first_lsn = from.first_lsn;
        pg::query("UPDATE mdm_events.segment SET first_lsn = $2 WHERE number = $1",
                  {segments_[1].number, pg::Lsn{from.first_lsn}});
        return true;
    }

    // Returns false if a cursor is locked, as by an open transaction that has called resume.
    bool make_gap(const std::vector<Waiting>& waiting) {
        const bool made = unless_locked([&] {
            for (const Waiting& publisher : waiting) {
                pg::query("UPDATE mdm_events.cursor SET gap = $2 WHERE publisher_id = $1",
                          {publisher.publisher_id, "the event store was full, and events were dropped"});
            }
        });
        result_.unfinished = result_.unfinished || !made;
        result_.made_gap = result_.made_gap || made;
        if (made) {
            pg::report(WARNING,
                       concat("the event store is full: ", waiting.size(), " publishers have turned to gap"),
                       "See mdm_events.status, and call mdm_events.resync once they can deliver again.");
        }
        return made;
    }

    const catalog::Config& config_;
    uint64_t lsn_;
    std::vector<Segment> segments_;
    Retained result_;
};

}  // namespace

Retained apply_retention(const catalog::Config& config, uint64_t lsn) {
    Retained retained;
    const auto turn_ring = [&] {
        const pg::LocalSettings settings;
        settings.set("lock_timeout", "200ms");
        retained = Ring(config, lsn).apply_retention();
    };
    // While maintenance has one of the tables, capture goes on in the open segment, if there is one yet.
    while (!unless_locked(turn_ring)) {
        if (const std::vector<Segment> segments = list_segments(); !segments.empty()) {
            return {.current = segments.back(), .unfinished = true};
        }
    }
    return retained;
}

int64_t bytes_between_retention_runs() {
    return max_size() / full_segments / 4;
}

}  // namespace mdm::store
