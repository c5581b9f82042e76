#include "worker/verify/tally.h"

#include "core/varint.h"

namespace mdm::worker::verify {

namespace {

constexpr size_t memory_per_bucket = 24 << 10;

void append_numbers(Buffer& out, std::initializer_list<uint64_t> numbers) {
    for (const uint64_t number : numbers) {
        append_varint(out, number);
    }
}

Expected take_expected(ByteReader& in) {
    const bool made = in.varint() != 0;
    const uint64_t digest = in.varint();
    return {made ? std::optional(digest) : std::nullopt, in.varint() != 0, std::string(in.counted())};
}

Seen take_seen(ByteReader& in) {
    return {
        {static_cast<Meaning::Author>(in.varint()), in.varint(), in.varint(), in.varint() != 0, in.varint()},
        static_cast<int32_t>(in.varint()),
        static_cast<int64_t>(in.varint()),
        in.varint() != 0,
        in.varint() != 0};
}

}  // namespace

const Seen* Tally::Entry::newest() const {
    const bool versioned =
        std::ranges::all_of(lasts, [](const Seen& seen) { return seen.meaning.version != 0; });
    const auto age = [&](const Seen& seen) {
        return versioned ? seen.meaning.version : static_cast<uint64_t>(seen.timestamp);
    };
    return lasts.empty() ? nullptr : &*std::ranges::max_element(lasts, {}, age);
}

Tally::Tally() {
    while (spools_.size() < bucket_count) {
        spools_.emplace_back(memory_per_bucket);
    }
}

void Tally::start_record(std::string_view identity, bool expected) {
    record_.clear();
    append_counted(record_, identity);
    append_varint(record_, expected ? 1 : 0);
}

// By the hash's high bits, since a bucket's map goes by the rest.
void Tally::store_record(std::string_view identity) {
    spools_[std::hash<std::string_view>()(identity) / (SIZE_MAX / bucket_count + 1)].add(record_.view());
}

void Tally::add(std::string_view identity, const Expected& expected) {
    start_record(identity, true);
    append_numbers(record_,
                   {expected.digest ? 1U : 0U, expected.digest.value_or(0), expected.required ? 1U : 0U});
    append_counted(record_, expected.root_key);
    store_record(identity);
}

void Tally::add(std::string_view identity, const Seen& seen) {
    const Meaning& meaning = seen.meaning;
    start_record(identity, false);
    append_numbers(record_, {static_cast<uint64_t>(meaning.author), meaning.stream_id, meaning.version,
                             meaning.gone ? 1U : 0U, meaning.digest, static_cast<uint64_t>(seen.partition),
                             static_cast<uint64_t>(seen.timestamp), seen.after_mark ? 1U : 0U,
                             seen.misplaced ? 1U : 0U});
    store_record(identity);
}

Tally::Bucket Tally::load(size_t bucket) const {
    Bucket entries;
    spools_.at(bucket).for_each([&](std::string_view record) {
        ByteReader in(record);
        Entry& entry = entries[std::string(in.counted())];
        if (in.varint() != 0) {
            entry.expected = take_expected(in);
            return;
        }
        const Seen seen = take_seen(in);
        const auto earlier = std::ranges::find(entry.lasts, seen.partition, &Seen::partition);
        (earlier != entry.lasts.end() ? *earlier : entry.lasts.emplace_back()) = seen;
    });
    return entries;
}

void Tally::clear() {
    for (store::Spool& spool : spools_) {
        spool.clear();
    }
}

}  // namespace mdm::worker::verify
