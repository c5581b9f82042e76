#include "worker/delivery/work.h"

namespace mdm::worker {

namespace {

// A token has the same fields for every feed. Brokers hold tokens across upgrades, so the layout is fixed.
struct TokenFields {
    Position position;
    int64_t rows = 0;
    bool finished = false;
    std::string last_key;
    std::vector<int64_t> ids;
};

struct ToFields {
    TokenFields operator()(const LivePart& part) const { return {.position = part.to}; }
    TokenFields operator()(const DeferredPart& part) const { return {.ids = {part.id}}; }
    TokenFields operator()(const BackfillPart& part) const {
        TokenFields fields{
            .rows = part.rows, .finished = part.finished, .last_key = part.last_key, .ids = {part.job_id}};
        if (part.rows_before) {
            fields.ids.push_back(*part.rows_before);
        }
        return fields;
    }
    TokenFields operator()(const RedrivePart& part) const { return {.ids = part.ids}; }
};

}  // namespace

std::string token_of(const Part& part, int32_t epoch) {
    const TokenFields fields = std::visit(ToFields(), part);
    Buffer out;
    for (const uint64_t number :
         {static_cast<uint64_t>(epoch), static_cast<uint64_t>(feed_of(part)), fields.position.lsn,
          fields.position.ordinal, static_cast<uint64_t>(fields.rows),
          static_cast<uint64_t>(fields.finished)}) {
        append_varint(out, number);
    }
    append_counted(out, fields.last_key);
    for (const int64_t id : fields.ids) {
        append_varint(out, id);
    }
    return std::string(out.view());
}

std::optional<Part> part_of(std::string_view token, int32_t epoch) {
    ByteReader in(token);
    if (in.done() || in.varint() != static_cast<uint64_t>(epoch)) {
        return std::nullopt;
    }
    const auto feed = static_cast<FeedKind>(in.index(feed_count));
    TokenFields fields{{in.varint(), in.varint()},
                       static_cast<int64_t>(in.varint()),
                       in.varint() != 0,
                       std::string(in.counted())};
    while (!in.done()) {
        fields.ids.push_back(static_cast<int64_t>(in.varint()));
    }
    switch (feed) {
        case FeedKind::live:
            return LivePart{fields.position};
        case FeedKind::deferred:
            return DeferredPart{fields.ids.at(0)};
        case FeedKind::backfill:
            return BackfillPart{fields.ids.at(0), fields.last_key, fields.rows, fields.finished,
                                fields.ids.size() > 1 ? std::optional(fields.ids[1]) : std::nullopt};
        case FeedKind::redrive:
            break;
    }
    return RedrivePart{fields.ids};
}

void Work::hold(ChunkPtr chunk) {
    if (chunks.empty() || chunks.back() != chunk) {
        memory += chunk->memory();
        chunks.push_back(std::move(chunk));
    }
}

}  // namespace mdm::worker
