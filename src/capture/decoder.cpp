#include "capture/decoder.h"

#include "capture/merge_signal.h"
#include "catalog/load.h"
#include "pg/compat.h"
#include "pg/extension.h"
#include "pg/partial_row.h"
#include "pg/sql.h"
#include "pg/text.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_class.h>
#include <utils/rel.h>
}

namespace mdm::capture {

namespace {

constexpr size_t max_message_size = 32 * 1024;

bool has_error(const Audience& audience) {
    return std::ranges::any_of(audience, [](const Recipient& recipient) { return !recipient.error.empty(); });
}

}  // namespace

Decoder::Decoder(uint64_t stream_id, bool standalone, Emit emit, EmitSteps emit_steps)
    : standalone_(standalone),
      emit_(std::move(emit)),
      emit_steps_(std::move(emit_steps)),
      tables_(standalone),
      transaction_{.stream_id = stream_id} {}

void Decoder::begin(const ReorderBufferTXN& transaction) {
    transaction_.lsn = transaction.final_lsn;
    transaction_.xid = transaction.xid;
    // A session that has set up an origin, and has given no time, claims 0.
    const TimestampTz claimed = transaction.xact_time.commit_time;
    const TimestampTz local = local_time_.value_or(claimed);
    transaction_.commit_time =
        pg::instant_of(claimed == 0 || TIMESTAMP_NOT_FINITE(claimed) ? local : claimed);
    transaction_.origin_lag = pg::instant_of(local) - transaction_.commit_time;
    unidentified_origin_ = {transaction.origin_id, transaction.origin_lsn};
    ordinal_ = 0;
    purged_.clear();
}

// It waits for the first change that matters, since a table's copy makes its origin in its own transaction.
void Decoder::identify_origin() {
    if (const auto origin = std::exchange(unidentified_origin_, std::nullopt)) [[unlikely]] {
        subscription_ = subscription_origin(*origin);
        context_ = subscription_.context;
    }
}

// Changes to our own tables also come from halfway through a cascading delete, when the configuration's rows
// refer to others that are gone, so it must not be loaded for them.
bool Decoder::is_bookkeeping(Relation table) {
    const Oid schema = RelationGetNamespace(table);
    if (schema == last_user_schema_) [[likely]] {
        return false;
    }
    if (schema != pg::call([] { return get_namespace_oid(pg::extension_name, true); })) {
        last_user_schema_ = schema;
        return false;
    }
    return std::string_view(RelationGetRelationName(table)) != "signal";
}

void Decoder::change(Relation table, const ReorderBufferChange& change) {
    if (is_bookkeeping(table)) {
        return;
    }
    scratch_.reset();
    const pg::InMemory in_scratch(scratch_.get());
    DecodedTable& decoded = tables_.find(table);
    const bool has_old = change.action != REORDER_BUFFER_CHANGE_INSERT;
    HeapTuple old_tuple = has_old ? pg::compat::tuple_of(change.data.tp.oldtuple) : nullptr;
    HeapTuple new_tuple = pg::compat::tuple_of(change.data.tp.newtuple);
    if (decoded.carries_signals && !has_old) {
        identify_origin();
        read_signals({new_tuple, RelationGetDescr(table)}, transaction_.xid,
                     [this](const Signal& signal) { follow_signal(signal); });
        return;
    }
    if (decoded.sources.empty()) {
        return;
    }
    identify_origin();
    const bool copied = !has_old && subscription_.copied_tables.contains(RelationGetRelid(table));
    decoded.load(table, old_tuple, new_tuple, has_old, table->rd_rel->relreplident == REPLICA_IDENTITY_FULL);
    for (const auto& source : decoded.sources) {
        const pg::Datums old_row = has_old ? decoded.old_row(*source) : pg::Datums();
        const pg::Datums new_row = new_tuple != nullptr ? decoded.new_row(*source) : pg::Datums();
        emit(*source, has_old ? &old_row : nullptr, new_tuple != nullptr ? &new_row : nullptr,
             copied ? event_flag::copied : 0);
    }
}

void Decoder::follow_signal(const Signal& signal) {
    if (signal.kind == SignalKind::truncated_rows) {
        purge_rows(signal.source, parse_truncated_rows(signal.payload));
    } else if (!standalone_ && signal.kind == SignalKind::membership_steps) {
        emit_steps_(signal.payload);
    } else if (!standalone_) {
        decode_merge_signal(signal, {transaction_, context_, ++ordinal_}, emit_, steps_);
        emit_steps();
    }
}

void Decoder::emit_steps() {
    if (!steps_.empty()) {
        emit_steps_(steps_.view());
        steps_.clear();
    }
}

void Decoder::purge_rows(Oid relid, const TruncatedRows& rows) {
    const pg::Memory memory;
    const pg::InMemory in_memory(memory.get());
    const pg::Table table(relid, NoLock);
    DecodedTable& decoded = tables_.find(table.get());
    for (const int32_t entity_id : rows.entity_ids) {
        purged_.emplace(relid, entity_id);
    }
    for (const std::string_view bytes : rows.tuples) {
        HeapTupleData tuple{.t_len = static_cast<uint32>(bytes.size()), .t_tableOid = relid};
        tuple.t_data = static_cast<HeapTupleHeader>(pg::call([&] { return palloc(bytes.size()); }));
        bytes.copy(reinterpret_cast<char*>(tuple.t_data), bytes.size());
        decoded.load(table.get(), &tuple, nullptr, true, true);
        for (const auto& source : decoded.sources) {
            if (purged_.contains({relid, source->entity.id})) {
                const pg::Datums old_row = decoded.old_row(*source);
                emit(*source, &old_row, nullptr);
            }
        }
    }
}

// What has not come row by row is reported as one PURGE for the table.
void Decoder::truncate(std::span<Relation> tables) {
    const pg::InMemory in_scratch(scratch_.get());
    identify_origin();
    for (Relation table : tables) {
        const Oid relid = RelationGetRelid(table);
        for (const auto& source : tables_.find(table).sources) {
            const auto is_entity = [&](Relation other) {
                return RelationGetRelid(other) == source->entity.relid;
            };
            if (purged_.contains({relid, source->entity.id})) {
                continue;
            }
            if (is_entity(table)) {
                emit(*source, nullptr, nullptr);
            } else if (standalone_ && std::ranges::none_of(tables, is_entity)) {
                // Under the parent's name, this would tell consumers that all its rows are gone.
                Source partition(nullptr, catalog::default_entity(relid), table);
                emit(partition, nullptr, nullptr);
            }
        }
    }
    purged_.clear();
}

// Anyone can write a logical message, so one that we would not have written is ignored.
void Decoder::message(std::string_view content) {
    const pg::InMemory in_scratch(scratch_.get());
    identify_origin();
    try {
        ByteReader in(content.substr(0, max_message_size));
        Context context = unpack_context(in);
        const auto is_text = [](const std::string* text) { return is_sql_text(*text); };
        const std::array texts{&context.correlation_id, &context.modified_by, &context.source_system,
                               &context.origin};
        if (in.done() && std::ranges::all_of(texts, is_text)) {
            context_ = subscription_.under(std::move(context));
        }
    } catch (const Error&) {
        return;  // it is not ours, and reporting it would let anyone fill the log
    }
}

void Decoder::emit(Source& source, const pg::Datums* old_row, const pg::Datums* new_row,
                   uint16_t more_flags) {
    const expr::Change change{old_row, new_row, &transaction_, &context_, ++ordinal_};
    if (source.members) {
        source.members->write_steps(change, isolates_errors_, steps_);
        emit_steps();
    }
    emit_routed(source, source.router, change, more_flags);
    if (source.view_router && source.router.hid_a_row()) {
        emit_routed(source, *source.view_router, {old_row, new_row, &transaction_, &context_, ++ordinal_},
                    more_flags);
    }
}

void Decoder::emit_routed(Source& source, expr::Router& router, const expr::Change& change,
                          uint16_t more_flags) {
    constexpr uint16_t both_rows = event_flag::has_old | event_flag::has_new;
    std::optional<uint16_t> encoded;  // which rows are in rows_
    std::string error;
    for (const expr::Route& route :
         router.route(change, isolates_errors_ ? expr::OnError::record : expr::OnError::propagate)) {
        if (encoded != (route.flags & both_rows)) {
            encoded = route.flags & both_rows;
            const pg::Datums* shown_old = (route.flags & event_flag::has_old) != 0 ? change.old_row : nullptr;
            const pg::Datums* shown_new = (route.flags & event_flag::has_new) != 0 ? change.new_row : nullptr;
            if (isolates_errors_) {
                error = pg::encode_what_fits(source.encoder, *source.shape, shown_old, shown_new, rows_);
            } else {
                source.encoder.encode_change(shown_old, shown_new, rows_);
            }
        }
        const Audience failed = error.empty() ? Audience() : pg::with_encoding_error(route.audience, error);
        failures_ += isolates_errors_ && (!error.empty() || has_error(route.audience)) ? 1 : 0;
        const bool awaits_notices =
            &router == &source.router && source.members && source.members->announces_to(route.handler_id);
        const uint16_t flags = route.flags | more_flags | (awaits_notices ? event_flag::annotated : 0);
        emit_(route.handler_id,
              {source.shape.get(), &transaction_, &context_, error.empty() ? &route.audience : &failed,
               ordinal_, route.type, flags, rows_.view()});
    }
}

}  // namespace mdm::capture
