#include "worker/verify/judge.h"

namespace mdm::worker::verify {

bool Judge::is_just_sent(const Seen& seen) const {
    const Meaning& meaning = seen.meaning;
    if (meaning.author == Meaning::Author::stream) {
        return meaning.stream_id == stream_id_ && meaning.version > floor_ && meaning.version < ceiling_;
    }
    return meaning.author == Meaning::Author::unnamed && seen.after_mark;
}

// No root has the key. Compaction keeps it in each partition where it is not gone.
std::vector<Seen> Judge::places_to_clear(const Tally::Entry& entry) const {
    std::vector<Seen> places;
    std::ranges::copy_if(entry.lasts, std::back_inserter(places), [&](const Seen& seen) {
        return !seen.meaning.gone && authors_.is_ours(seen.meaning);
    });
    return places;
}

std::optional<Finding> Judge::finding_for(const std::string& identity, const Tally::Entry& entry) const {
    const Seen* last = entry.newest();
    if (last != nullptr && is_just_sent(*last)) {
        return std::nullopt;
    }
    if (!entry.expected) {
        std::vector<Seen> places = places_to_clear(entry);
        return places.empty() ? std::nullopt
                              : std::optional(Finding{identity, Problem::extra, "", std::move(places)});
    }
    const bool absent =
        last == nullptr || last->meaning.gone || !(sees_all_ || authors_.is_ours(last->meaning));
    if (absent ? !entry.expected->required : entry.expected->digest == last->meaning.digest) {
        return std::nullopt;
    }
    return Finding{identity, absent ? Problem::missing : Problem::stale, entry.expected->root_key};
}

// A root's own document has overtaken whatever is left of its key in another partition.
bool Judge::has_stranger(const Tally::Entry& entry) const {
    const auto is_stranger = [&](const Seen& seen) {
        return !seen.meaning.gone && !authors_.is_ours(seen.meaning);
    };
    return std::ranges::any_of(entry.lasts, is_stranger) && (!entry.expected || is_stranger(*entry.newest()));
}

}  // namespace mdm::worker::verify
