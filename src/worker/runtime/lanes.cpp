#include "worker/runtime/lanes.h"

#include <map>

#include "pg/settings.h"
#include "pg/text.h"
#include "sink/sink.h"

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

bool needs_worker(const catalog::Config& config, const catalog::Publisher& publisher) {
    return config.handler_of(publisher).started && publisher.enabled && !publisher.paused;
}

LaneKey home_of(const catalog::Handler& handler, const catalog::Publisher& publisher) {
    const sink::SinkType* type = sink::known_type(publisher.sink_type);
    return {handler.owner, publisher.root_is_view || (type != nullptr && type->runs_user_code),
            publisher.root_is_view ? publisher.id : 0};
}

LaneKey home_of(const LaneKey& key) {
    return key.borrowed ? LaneKey{key.owner, key.user_code} : key;
}

LaneKey borrowed_by(const LaneKey& home, int32_t publisher_id) {
    return {home.owner, home.user_code, publisher_id, true};
}

// Whether the names that two targets stand for can meet. A format may add to them, and a route fills them in.
bool can_share_a_table(const catalog::Publisher& one, const catalog::Publisher& other) {
    const auto stem = [](const catalog::Publisher& publisher) {
        const size_t route = publisher.target.find("${");
        const bool open = route != std::string::npos || publisher.traits().table_per_node;
        return publisher.target.substr(0, route) + (open ? "" : "\"");
    };
    return one.sink_type == other.sink_type && one.target_schema == other.target_schema &&
           (stem(one).starts_with(stem(other)) || stem(other).starts_with(stem(one)));
}

// These need the SharedLock.

int spare_workers() {
    int spare = pg::settings.max_delivery_workers;
    for (Database& database : shared()->databases) {
        if (database.oid != InvalidOid) {
            spare -= static_cast<int>(std::ranges::count(database.used_lanes(), true, &Lane::wanted));
        }
    }
    return spare;
}

bool has_room_to_borrow(const Database& database) {
    return spare_workers() > 0 && !shared()->lanes_waiting && steady_now() >= database.borrow_not_before;
}

Lane* claim_lane(Database& database, const LaneKey& key) {
    Lane* free = nullptr;
    for (Lane& lane : database.used_lanes()) {
        if (lane.key == key) {
            return &lane;
        }
        free = free == nullptr && !lane.wanted && !lane.process.launched ? &lane : free;
    }
    if (free == nullptr && database.lanes_used < max_lanes) {
        free = &database.lanes[database.lanes_used++];
    }
    if (free != nullptr) {
        new (free) Lane();
        free->key = key;
    }
    return free;
}

}  // namespace

LaneKey lane_key(const catalog::Handler& handler, const catalog::Publisher& publisher) {
    const LaneKey home = home_of(handler, publisher);
    Database* database = own_database();
    if (database == nullptr) {
        return home;
    }
    const LaneKey away = borrowed_by(home, publisher.id);
    const SharedLock locked;
    const auto is_its_own = [&](const Lane& lane) { return lane.wanted && lane.key == away; };
    return std::ranges::any_of(database->used_lanes(), is_its_own) ? away : home;
}

bool serves(const Lane& lane, const catalog::Config& config, const catalog::Publisher& publisher) {
    return needs_worker(config, publisher) && lane_key(config.handler_of(publisher), publisher) == lane.key;
}

bool may_leave_home(const catalog::Config& config, const catalog::Publisher& publisher) {
    const sink::SinkType* type = sink::known_type(publisher.sink_type);
    const auto is_neighbour = [&](const auto& entry) {
        return entry.first != publisher.id && entry.second.enabled &&
               can_share_a_table(publisher, entry.second);
    };
    return type != nullptr && !home_of(config.handler_of(publisher), publisher).user_code &&
           !(type->carrier.tables && std::ranges::any_of(config.publishers, is_neighbour));
}

bool can_borrow_lane(const Database& database) {
    const SharedLock locked;
    return has_room_to_borrow(database);
}

void borrow_lane(Database& database, const Lane& home, int32_t handler_id, int32_t publisher_id) {
    const SharedLock locked;
    const LaneKey key = borrowed_by(home.key, publisher_id);
    if (Lane* lane = home.wanted && has_room_to_borrow(database) ? claim_lane(database, key) : nullptr) {
        lane->handlers.set(bucket_of(handler_id));
        lane->wanted = true;
        lane->has_work = true;
        shared()->wake_launcher();
    }
}

bool borrowed_lanes_are_needed() {
    const SharedLock locked;
    return shared()->lanes_waiting || spare_workers() < 0;
}

void give_back(Database& database, Lane& borrowed) {
    {
        const SharedLock locked;
        borrowed.wanted = false;
        // Only a failed start shows that max_worker_processes is used up, and it makes the others take turns.
        database.borrow_not_before = steady_now() + (shared()->lanes_waiting ? 1min : 0min);
    }
    notify_database(database.oid);
}

void publish_lanes(Database& database, const catalog::Config& config) {
    std::map<LaneKey, std::bitset<handler_buckets>> needed;
    for (const auto& [id, publisher] : config.publishers) {
        if (needs_worker(config, publisher)) {
            needed[home_of(config.handler_of(publisher), publisher)].set(bucket_of(publisher.handler_id));
        }
    }
    bool all_fit = true;
    {
        const SharedLock locked;
        for (Lane& lane : database.used_lanes()) {
            if (lane.wanted && !needed.contains(home_of(lane.key))) {
                lane.wanted = false;
                // A later configuration may need its publisher again, and the worker at home may have seen
                // it.
                database.generation += lane.key.borrowed ? 1 : 0;
            }
            lane.process.wake();
        }
        for (const auto& [key, handlers] : needed) {
            Lane* lane = claim_lane(database, key);
            if (lane != nullptr) {
                lane->wanted = true;
                lane->handlers = handlers;
            }
            all_fit = all_fit && lane != nullptr;
        }
        database.wake_lanes(std::nullopt);
        shared()->wake_launcher();
    }
    if (!all_fit) {
        pg::report(WARNING,
                   concat("publishers need more than ", max_lanes, " workers, so some do not deliver"),
                   "Give more handlers the same owner, or publish fewer views.");
    }
}

}  // namespace mdm::worker
