// Delivery's parts one by one, and short stories of a whole pipeline.
#include <gtest/gtest.h>

#include "core/text.h"
#include "delivery_world.h"

namespace mdm::worker::model {
namespace {

using Level = CrashGuard::Level;

constexpr Tick start{1h};

TEST(RetryPolicy, BacksOffButTriesOnceMoreAtTheDeadline) {
    RetryPolicy policy;
    policy.adopt({.max_retry_timeout = 1s});
    policy.note("down", start);
    const Holdup hold{start, true};
    policy.back_off(start, 0, {}, policy.deadline(hold));
    EXPECT_EQ(policy.next_retry(), start + 100ms);
    policy.back_off(start + 100ms, 0, 1h, policy.deadline(hold));
    EXPECT_EQ(policy.next_retry(), start + 1s);
    EXPECT_FALSE(policy.is_last_try(hold, start + 999ms));
    EXPECT_TRUE(policy.is_last_try(hold, start + 1s));
    EXPECT_FALSE(policy.is_last_try({start, false}, start + 1h));
}

TEST(RetryPolicy, HoldsWorkUpOnlyFromWhenItWasReady) {
    RetryPolicy policy;
    EXPECT_FALSE(policy.holdup_for(start, start + 1s).since);
    policy.note("down", start);
    policy.end_trouble();
    EXPECT_EQ(policy.holdup_for(start - 1h, start + 5s).since, start);
    EXPECT_EQ(policy.holdup_for(start + 3s, start + 5s).since, start + 3s);
    EXPECT_EQ(policy.holdup_for(never, start + 5s).since, start + 5s);
}

TEST(Latencies, ABucketIncludesItsBound) {
    store::Latencies latencies;
    latencies.add(-1s, 1);
    latencies.add(5ms, 2);
    latencies.add(5001us, 1000);
    latencies.add(2h, 1);
    EXPECT_EQ(latencies.events[0], 3);
    EXPECT_EQ(latencies.events[1], 1000);
    EXPECT_EQ(latencies.events.back(), 1);
    EXPECT_DOUBLE_EQ(latencies.total_ms, 10 + 5001 + 7'200'000);
}

TEST(SendWindow, DoesNotCountSettledBatches) {
    const SendWindow window{.most_bytes = 100, .most_batches = 3};
    std::list<Batch> batches;
    for (int i = 0; i < 5; ++i) {
        batches.emplace_back(Work{.memory = 60}).set_units({});
        batches.back().shrink();
    }
    batches.emplace_back(Work{.memory = 60});
    EXPECT_TRUE(window.admits_batch(batches, 39));
    EXPECT_FALSE(window.admits_batch(batches, 40));
    batches.emplace_back(Work{});
    EXPECT_TRUE(window.admits_batch(batches, 0));
    batches.emplace_back(Work{});
    EXPECT_FALSE(window.admits_batch(batches, 0));
}

TEST(CrashGuard, OneFeedsProgressDoesNotClearAnothersDeaths) {
    store::Deaths stored{};
    for (const auto& [expected, deaths] : {std::pair(Level::watching, 3),
                                           {Level::single_steps, 3},
                                           {Level::convicting, 1},
                                           {Level::convicting_unseen, 2},
                                           {Level::giving_up, 1}}) {
        for (int death = 0; death < deaths; ++death) {
            CrashGuard guard(stored, true);
            guard.acknowledged(FeedKind::live, 1);
            guard.caught_up(FeedKind::live);
            EXPECT_EQ(guard.level(FeedKind::backfill), expected);
            stored = guard.deaths_if_fatal(FeedKind::backfill);
        }
    }
}

TEST(CrashGuard, WatchesOneBatchAsARuleAndMoreAfterADeath) {
    for (const bool after_death : {false, true}) {
        CrashGuard guard({}, after_death);
        EXPECT_EQ(guard.level(FeedKind::live), Level::watching);
        guard.acknowledged(FeedKind::live, 1000);
        EXPECT_EQ(guard.level(FeedKind::live), after_death ? Level::watching : Level::trusting);
    }
}

// Brokers hold tokens that release 1.0 wrote.
TEST(Token, KeepsItsLayout) {
    EXPECT_EQ(to_hex(token_of(LivePart{{300, 2}}, 1)), "0100ac0202000000");
    const std::string page = from_hex("010200000501016b09");
    EXPECT_EQ(token_of(BackfillPart{9, "k", 5, true}, 1), page);
    EXPECT_EQ(token_of(part_of(page, 1).value(), 1), page);
    const std::string later = token_of(BackfillPart{9, "k", 5, true, 20}, 1);
    EXPECT_EQ(std::get<BackfillPart>(part_of(later, 1).value()).rows_before, 20);
    EXPECT_FALSE(part_of(page, 2));
    EXPECT_FALSE(part_of("", 0));
}

class Story : public testing::TestWithParam<SinkKind> {
  protected:
    std::vector<int> arrived() const {
        std::vector<int> values;
        for (const Fact& fact : world.arrived) {
            values.push_back(fact.value);
        }
        return values;
    }

    World world{1, GetParam(), Style::events};
};

TEST_P(Story, AnOutageGivesUpOnlyWhatItHasHeldUpForLongEnough) {
    world.settings.max_retry_timeout = 10s;
    world.settings.retry_delay = 1s;
    world.weather = Weather::failing;
    for (int second = 0; second < 12; ++second) {
        world.commit({1});
        world.run_for(1s);
    }
    world.weather = Weather::fair;
    world.run_until_idle();
    EXPECT_EQ(arrived(), (std::vector{2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
    ASSERT_EQ(world.tables.letters.size(), 1);
    EXPECT_EQ(world.tables.letters.begin()->second.attempts, 11);
}

TEST_P(Story, APeerThatHangsUpAfterTheLastTryHasStillTakenIt) {
    world.settings.max_retry_timeout = 10s;
    world.settings.retry_delay = 1min;
    world.weather = Weather::failing;
    world.commit({1});
    world.run_for(5s);
    world.weather = Weather::fair;
    world.hangs_up = true;
    world.run_until_idle();
    EXPECT_EQ(arrived(), std::vector{1});
    EXPECT_TRUE(world.tables.letters.empty());
}

TEST_P(Story, TheTimeoutRunsOnWhenWorkersTakeTurns) {
    world.settings.max_retry_timeout = 10s;
    world.weather = Weather::failing;
    for (int turn = 0; turn < 7; ++turn) {
        world.commit({1});
        world.run_for(2s);
        world.restart_worker();
    }
    EXPECT_GE(world.tables.letters.size(), 1);
    EXPECT_LE(world.tables.letters.size(), 2);
}

TEST_P(Story, ACursorThatCannotBeWrittenIsShownAndRetried) {
    world.run_for(1s);
    world.cursor_is_read_only = true;
    world.commit({1});
    world.run_for(5s);
    EXPECT_EQ(world.unrecorded, "the cursor cannot be written");
    world.cursor_is_read_only = false;
    world.run_until_idle();
    EXPECT_EQ(world.unrecorded, "");
    EXPECT_EQ(arrived(), std::vector{1});
    EXPECT_EQ(world.tables.cursor.published, 1);
}

TEST_P(Story, AClockThatIsSetBackHoldsNothing) {
    world.commit({1});
    world.set_clock(-1h);
    world.run_for(1s);
    EXPECT_EQ(arrived(), std::vector{1});

    world.weather = Weather::failing;
    world.commit({1});
    world.run_for(1s);
    world.weather = Weather::fair;
    world.set_clock(-1h);
    world.restart_worker();
    world.run_for(5s);
    EXPECT_EQ(arrived(), (std::vector{1, 2}));
}

TEST_P(Story, StopDeliversWhatIsBeforeTheFailureAndNothingAfter) {
    world.settings.stop_on_failure = true;
    world.poisons[3] = Poison::refused;
    world.commit({1, 2, 3, 4, 5});
    world.run_until_idle();
    EXPECT_TRUE(world.tables.cursor.stopped);
    EXPECT_EQ(world.tables.cursor.last_error, lasting_error);
    EXPECT_EQ(arrived(), (std::vector{1, 2}));

    world.poisons.clear();
    world.resume();
    world.run_until_idle();
    EXPECT_EQ(arrived(), (std::vector{1, 2, 3, 4, 5}));
}

INSTANTIATE_TEST_SUITE_P(All, Story,
                         testing::Values(SinkKind::database, SinkKind::at_least_once,
                                         SinkKind::exactly_once));

}  // namespace
}  // namespace mdm::worker::model
