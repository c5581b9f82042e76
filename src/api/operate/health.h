// How capture and each publisher are doing, for status, diagnose and metrics. It only reads, and needs no
// worker, so it works on a standby and where the library is not preloaded.
#pragma once

#include <array>

#include "catalog/config.h"
#include "worker/control/server_settings.h"
#include "worker/control/stream.h"
#include "worker/runtime/activity.h"
#include "worker/runtime/lanes.h"

namespace mdm::api {

enum class State : uint8_t { starting, running, retrying, paused, stopped, gap, disabled, idle, standby };
inline constexpr auto state_names = std::to_array<std::string_view>(
    {"starting", "running", "retrying", "paused", "stopped", "gap", "disabled", "idle", "standby"});
inline constexpr auto publisher_states = {State::starting, State::running, State::retrying, State::paused,
                                          State::stopped,  State::gap,     State::disabled};
inline constexpr auto capture_states = {State::starting, State::running, State::retrying, State::stopped,
                                        State::gap,      State::idle,    State::standby};

inline std::string_view name_of(State state) {
    return state_names.at(static_cast<size_t>(state));
}

using Problem = worker::SettingProblem;

struct CaptureHealth {
    State state = State::idle;
    std::string error;  // as the current role may see it
    std::string hint;

    worker::Activity activity;
    std::vector<Problem> obstacles;       // to running any worker
    std::optional<Problem> standby_wait;  // for synchronous standbys
    bool standby = false;                 // this server is one
    bool started = false;                 // the stream has a position
    std::string gap;                      // why it cannot go on
    std::optional<std::string> slot;      // where it exists
    std::optional<uint64_t> captured_lsn;
    std::optional<int64_t> lag_bytes;
    std::optional<int64_t> retained_wal_bytes;
    std::optional<int64_t> safe_wal_bytes;  // until the slot is invalidated
    int64_t store_bytes = 0;
    int64_t max_store_bytes = 0;
};

struct PublisherHealth {
    const catalog::Handler* handler = nullptr;
    const catalog::Publisher* publisher = nullptr;
    State state = State::running;
    std::string error;  // as the current role may see it
    std::string hint;

    bool own_fault = false;  // it is stopped or retrying for a reason that is not capture's
    std::string gap;         // also where it is disabled
    std::string stale;
    bool backfilling = false;  // all of its rows
    int64_t pending_events = 0;
    std::optional<Duration> oldest_pending_age;
    int64_t published = 0;
    int64_t dead_letters = 0;
    int64_t backfill_rows_left = 0;
    std::optional<Instant> next_retry_at;
};

CaptureHealth capture_health(const catalog::Config& config);
// Of the publishers that the current role may monitor, by handler and name. They point into `config`.
std::vector<PublisherHealth> publisher_health(const catalog::Config& config, const CaptureHealth& capture);

// For hints: SELECT mdm_events.resume('customers');
std::string sql_call(std::string_view function, std::string_view name, std::string_view more_arguments = {});

}  // namespace mdm::api
