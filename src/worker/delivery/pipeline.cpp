#include "worker/delivery/pipeline.h"

#include <algorithm>

#include "core/text.h"

namespace mdm::worker {

namespace {

using Level = CrashGuard::Level;

// The store refuses a change to a cursor that was moved, dropped or put in a gap meanwhile.
Outcome unless_refused(bool stored) {
    return stored ? Outcome::committed : Outcome::outdated;
}

std::string deaths_while(std::string_view doing, int32_t deaths) {
    return concat("the delivery worker died ", deaths, " times while ", doing);
}

}  // namespace

Pipeline::Pipeline(const PipelineStart& start)
    : ports_(start.ports), cursor_(start.cursor), crash_guard_(start.cursor.deaths, start.after_death) {
    adopt(start.publisher);
    feeds_.emplace(ports_, cursor_);
    if (cursor_.trouble) {
        restore_trouble(*cursor_.trouble);
    }
}

void Pipeline::adopt(const catalog::Publisher& publisher) {
    retries_.adopt({publisher.max_retry_timeout, publisher.retry_delay});
    if (phase_ == Phase::stopping && stop_on_failure_ && !publisher.stop_on_failure) {
        restart();  // what was cut off has to be taken again
    }
    stop_on_failure_ = publisher.stop_on_failure;
}

void Pipeline::restore_trouble(const store::Trouble& stored) {
    RetryPolicy::Trouble trouble{stored.error, ports_.clock.past_tick_of(stored.since), stored.attempts};
    if (stored.next_retry) {
        // Counted from the start of the trouble, which is now at the latest, in case the clock was set back.
        trouble.next_retry = trouble.since + (*stored.next_retry - stored.since);
    }
    retries_.restore(std::move(trouble));
}

bool Pipeline::follow(const catalog::Publisher& publisher, const store::Cursor& stored) {
    if (stored.epoch != cursor_.epoch) {
        return false;
    }
    adopt(publisher);
    if (!stored.trouble &&
        retries_.trouble()) {  // resume has asked for another try, with the full time again
        retries_.end_trouble();
        retries_.end_outage();
        ports_.session.show_unrecorded("");
        for (Batch& batch : batches_) {
            batch.holdup() = {};
        }
    }
    feeds_->wake();
    return !must_restart();
}

Tick Pipeline::step(bool winding_down, std::vector<sink::Socket>& sockets) {
    const store::Deaths deaths_before = cursor_.deaths;
    const Tick next = work(winding_down, sockets);
    // The worker has survived, so a count that was raised comes down again, even while we back off.
    if (cursor_.deaths != deaths_before || may_work()) {
        store_deaths(crash_guard_.deaths());
    }
    if (!batches_.empty()) {
        return next;
    }
    if (phase_ == Phase::stopping && may_work()) {
        stop();
    }
    if (retries_.in_outage() && !retries_.trouble() && feeds_->due() == never) {
        retries_.end_outage();
    }
    return retries_.trouble() && !may_work() ? std::min(next, retries_.next_retry()) : next;
}

Tick Pipeline::due() {
    return std::max(retries_.next_retry(), batches_.empty() ? next_batch_due() : at_once);
}

Batch* Pipeline::oldest_unsettled() {
    const auto found = std::ranges::find_if_not(batches_, &Batch::is_settled);
    return found == batches_.end() ? nullptr : &*found;
}

// Taking batches

bool Pipeline::may_take() const {
    return phase_ == Phase::running && !finishing_ &&
           (batches_.empty() || crash_guard_.level(batches_.back().feed()) == Level::trusting);
}

// Trouble that no batch is left to end, such as a missing privilege, ends with a transaction that works.
Tick Pipeline::next_batch_due() {
    return batches_.empty() && (retries_.trouble() || phase_ != Phase::running) ? at_once : feeds_->due();
}

void Pipeline::take_batch() {
    for (size_t tried = 0; tried < feed_count && may_take() && may_work(); ++tried) {
        const FeedKind feed = feeds_->next_turn();
        if ((*feeds_)[feed].due() <= now() && take_from(feed)) {
            return;
        }
    }
    // Work that is due may be the very work that failed, so that keeps the trouble going.
    if (batches_.empty() && retries_.trouble() && may_take() && may_work() && feeds_->due() > now() &&
        transact([](Stages& /*stages*/) {}) == Outcome::committed) {
        end_trouble();
    }
}

// Returns whether there was a batch.
bool Pipeline::take_from(FeedKind kind) {
    Feed& feed = (*feeds_)[kind];
    const Level level = crash_guard_.level(kind);
    if (level == Level::giving_up) {
        begin_stopping(deaths_while("reading its next event or row", crash_guard_.deaths(kind)));
        return false;
    }
    if (feed.reads_tables() && !watch(kind)) {
        return false;
    }
    const Bounds bounds{level >= Level::single_steps ? 1 : SIZE_MAX, retries_.overdue_if_ready_by(now())};
    std::optional<Work> work;
    const Outcome outcome = transact([&](Stages& stages) { work = feed.next(stages, bounds); });
    if (!work) {
        if (outcome == Outcome::committed && level != Level::trusting && feed.due() == never) {
            crash_guard_.caught_up(kind);
        }
        return false;
    }
    // The feed has handed it out, so it is kept even if the commit has failed.
    Batch& batch = batches_.emplace_back(std::move(*work));
    batch.holdup() = retries_.holdup_for(batch.work().ready_at, now());
    // An earlier worker has been trying the same work.
    if (const auto stored = std::exchange(cursor_.trouble, std::nullopt);
        stored && retries_.trouble() && batch.work().ready_at <= retries_.trouble()->since) {
        batch.count_attempts(stored->attempts);
    }
    return true;
}

// Transactions

Outcome Pipeline::conclude(const Ending& ending) {
    if (ending.outcome == Outcome::failed || ending.outcome == Outcome::broken) {
        fail(ending.error);
    }
    if (ending.outcome == Outcome::outdated || ending.outcome == Outcome::broken) {
        restart();
    }
    return ending.outcome;
}

Outcome Pipeline::transact(const std::function<void(Stages&)>& body) {
    return conclude(ports_.session.deliver([&](Stages& stages) {
        adopt(stages.publisher());
        body(stages);
        return Outcome::committed;
    }));
}

void Pipeline::find_units(Deliveries& deliveries, FeedKind feed) {
    const Level level = crash_guard_.level(feed);
    if (level < Level::convicting_unseen && deliveries.find_units()) {
        (*feeds_)[FeedKind::deferred].wake();
    }
    if (level < Level::convicting) {
        return;
    }
    const int32_t deaths = crash_guard_.deaths(feed);
    const std::string error = deaths_while("delivering this", deaths);
    if (level == Level::convicting) {
        deliveries.convict(error, deaths);
    } else {
        deliveries.set_aside_untried(error, deaths);
    }
}

Outcome Pipeline::send_batch(Batch& batch, const std::function<Sender(Stages&)>& make_sender,
                             const std::function<Outcome()>& then) {
    const FeedKind feed = batch.feed();
    if (!batch.is_empty() && !watch(feed)) {
        return Outcome::failed;
    }
    ports_.session.announce_delivery();
    const bool had_units = batch.phase() != Batch::Phase::taken;
    bool hopeful = false;
    const Ending ending = ports_.session.deliver([&](Stages& stages) {
        adopt(stages.publisher());
        Sender sender = make_sender(stages);
        const bool last_try = is_last_try(batch);
        hopeful = sender.hopeful = sender.hopeful && !last_try;
        sender.has_enough = [&, own = std::move(sender.has_enough)] { return must_stop_for(batch) || own(); };
        Deliveries deliveries(ports_.session, stages, batch);
        if (!had_units) {
            find_units(deliveries, feed);
        }
        deliveries.send(sender, last_try);
        return must_stop_for(batch) ? Outcome::withdrawn : then();
    });
    if (ending.outcome == Outcome::committed) {
        return ending.outcome;
    }
    if (hopeful && ending.permanent) {
        batch.start_over();
        return Outcome::withdrawn;
    }
    const auto place = std::ranges::find(batches_, &batch, [](const Batch& each) { return &each; });
    const auto older = std::distance(batches_.begin(), place);
    if (ending.outcome == Outcome::withdrawn) {
        stop_at_failure();
    } else {
        batch.count_attempts(1);
    }
    // Units that were found in this transaction are incomplete without the deferred parts that it stored.
    if (!had_units && std::cmp_less(older, batches_.size())) {
        batch.start_over();
    }
    return conclude(ending);
}

// Acknowledging

Position Pipeline::position_after(size_t count) const {
    Position position = cursor_.position;
    for (auto batch = batches_.begin(); count-- > 0; ++batch) {
        if (const auto* live = std::get_if<LivePart>(&batch->work().part)) {
            position = std::max(position, live->to);
        }
    }
    return position;
}

CrashGuard Pipeline::guard_after(size_t count) const {
    CrashGuard guard = crash_guard_;
    for (auto batch = batches_.begin(); count-- > 0; ++batch) {
        guard.acknowledged(batch->feed(), batch->size());
    }
    return guard;
}

// Whether the trouble is with a batch after the first `count`.
bool Pipeline::trouble_outlasts(size_t count) const {
    return retries_.trouble() && !cannot_acknowledge_ && count < batches_.size();
}

Outcome Pipeline::acknowledge(size_t count) {
    // Deaths that were counted against these batches must go with them, or they would convict the next.
    if (const store::Deaths deaths = guard_after(count).deaths(); deaths != cursor_.deaths) {
        ports_.session.commit_durably();
        ports_.store.record_deaths(deaths);
    }
    return record(count);
}

Outcome Pipeline::record(size_t count) {
    Store& store = ports_.store;
    int64_t published = 0;
    store::Latencies latencies;
    std::string last_error;
    auto batch = batches_.begin();
    for (size_t i = 0; i < count; ++i, ++batch) {
        for (const store::DeadLetter& letter : batch->dead_letters()) {
            store.add_dead_letter(letter);
        }
        last_error = batch->last_error().empty() ? last_error : batch->last_error();
        (*feeds_)[batch->feed()].record(batch->work().part);
        published += batch->published();
        batch->measure_latencies(ports_.clock.time_of_day(), latencies);
    }
    // Moving the cursor clears its trouble.
    return unless_refused(store.advance_cursor(position_after(count), published, latencies, last_error) &&
                          (!trouble_outlasts(count) || store.record_trouble(stored_form_of_trouble(), {})));
}

void Pipeline::forget(size_t count) {
    if (retries_.trouble() && !trouble_outlasts(count)) {
        retries_.end_trouble();
        ports_.session.show_unrecorded("");
    }
    cannot_acknowledge_ = false;
    cursor_.position = position_after(count);
    // A convicted batch is watched, and so is the last.
    if (count == batches_.size() && crash_guard_.level(batches_.back().feed()) >= Level::convicting) {
        ports_.session.announce_conviction();
        (*feeds_)[FeedKind::redrive].wake();
    }
    crash_guard_ = guard_after(count);
    cursor_.deaths = crash_guard_.deaths();
    for (; count > 0; --count, batches_.pop_front()) {
        const Batch& batch = batches_.front();
        (*feeds_)[batch.feed()].finish_oldest();
        if ((*feeds_)[batch.feed()].due() == never) {
            crash_guard_.caught_up(batch.feed());
        }
    }
}

Outcome Pipeline::acknowledge_alone(size_t count, bool durably) {
    const Ending ending = ports_.session.keep_books([&] {
        if (durably) {
            ports_.session.commit_durably();
        }
        return acknowledge(count);
    });
    if (ending.outcome == Outcome::committed) {
        forget(count);
    } else {
        cannot_acknowledge_ = true;
    }
    return conclude(ending);
}

// Each new pipeline is told of the same part until another is committed, so the crash guard counts no
// progress.
Outcome Pipeline::acknowledge_recovered(const Part& part) {
    batches_.emplace_back(Work{part}).set_units({});
    const Ending ending = ports_.session.keep_books([&] {
        ports_.session.commit_durably();
        return record(1);
    });
    if (ending.outcome == Outcome::committed) {
        cursor_.position = position_after(1);
        feeds_.emplace(ports_, cursor_);
    }
    batches_.clear();
    return conclude(ending);
}

bool Pipeline::is_awaited(const Batch& batch) const {
    if (!batch.dead_letters().empty() || retries_.trouble() || !may_take()) {
        return true;
    }
    // Each acknowledgement writes WAL, which a later page would have to wait for capture to read.
    if (const auto* page = std::get_if<BackfillPart>(&batch.work().part)) {
        return page->finished;
    }
    return batch.feed() != FeedKind::live || cursor_.position.lsn < ports_.store.flush_lsn();
}

// The crash guard

// Returns false if the work must wait, since a death in it could not be counted.
bool Pipeline::watch(FeedKind feed) {
    return crash_guard_.level(feed) == Level::trusting || store_deaths(crash_guard_.deaths_if_fatal(feed));
}

// Durably, which also keeps the acknowledgements before it: a crash must not take the cursor back from the
// unit that the count is about.
bool Pipeline::store_deaths(const store::Deaths& deaths) {
    if (deaths == cursor_.deaths) {
        return true;
    }
    const Outcome outcome = conclude(ports_.session.keep_books([&] {
        ports_.session.commit_durably();
        return unless_refused(ports_.store.record_deaths(deaths));
    }));
    cursor_.deaths = outcome == Outcome::committed ? deaths : cursor_.deaths;
    return outcome == Outcome::committed;
}

// Trouble

void Pipeline::note_trouble(const std::string& error) {
    if (!retries_.trouble() || retries_.trouble()->error != error) {
        ports_.session.announce_retry(error);
    }
    unrecorded_.outages += retries_.in_outage() ? 0 : 1;
    retries_.note(error, now());
    for (Batch& batch : batches_) {
        batch.holdup().since = batch.holdup().since.value_or(now());
    }
}

void Pipeline::show_trouble(const std::string& error) {
    const bool shown =
        retries_.trouble() && retries_.trouble()->error == error && !retries_.trouble()->next_retry;
    note_trouble(error);
    if (!shown) {
        store_trouble();
    }
}

void Pipeline::fail(const std::string& error, Duration at_least) {
    note_trouble(error);
    // The last try comes at the deadline, however long the backoff.
    Tick latest = never;
    if (Batch* oldest = oldest_unsettled(); oldest != nullptr && !is_last_try(*oldest)) {
        oldest->holdup().has_failed = true;
        latest = retries_.deadline(oldest->holdup());
    }
    retries_.back_off(now(), ports_.clock.jitter(), at_least, latest);
    ++unrecorded_.retries;
    store_trouble();
}

void Pipeline::hold(const std::string& error) {
    // Each try ends the outage so that no deadline comes nearer, but the metrics count it once.
    const int64_t outages = unrecorded_.outages + (retries_.trouble() ? 0 : 1);
    note_trouble(error);
    unrecorded_ = {unrecorded_.retries + 1, outages};
    retries_.end_outage();
    for (Batch& batch : batches_) {
        batch.holdup() = {};
    }
    retries_.back_off(now(), ports_.clock.jitter(), {}, never);
    store_trouble();
}

void Pipeline::end_outage() {
    retries_.end_outage();
    if (retries_.trouble() && !cannot_acknowledge_) {
        end_trouble();
    }
}

void Pipeline::end_trouble() {
    retries_.end_trouble();
    store_trouble();
}

std::optional<store::Trouble> Pipeline::stored_form_of_trouble() const {
    const auto& trouble = retries_.trouble();
    if (!trouble) {
        return std::nullopt;
    }
    const auto& next = trouble->next_retry;
    return store::Trouble{trouble->error, ports_.clock.instant_of(trouble->since), trouble->attempts,
                          next ? std::optional(ports_.clock.instant_of(*next)) : std::nullopt};
}

// The cursor may be the very thing that cannot be written, so status has a second way to learn of trouble.
void Pipeline::store_trouble() {
    const Ending ending = ports_.session.keep_books(
        [&] { return unless_refused(ports_.store.record_trouble(stored_form_of_trouble(), unrecorded_)); });
    if (ending.outcome == Outcome::outdated) {
        restart();
    } else if (ending.outcome == Outcome::committed) {
        unrecorded_ = {};
        ports_.session.show_unrecorded("");
    } else {
        if (!retries_.trouble()) {
            note_trouble(ending.error);
            retries_.back_off(now(), ports_.clock.jitter(), {}, never);
        }
        ports_.session.show_unrecorded(retries_.trouble()->error);
    }
}

// Stopping

void Pipeline::stop_at_failure() {
    const auto failed =
        std::ranges::find_if(batches_, [&](const Batch& batch) { return must_stop_for(batch); });
    if (failed == batches_.end()) {
        return;
    }
    begin_stopping(failed->dead_letters().front().error);
    if (std::any_of(failed, batches_.end(), std::mem_fn(&Batch::has_units_in_flight))) {
        close_sink();
    }
    batches_.erase(failed->cut_before_failure() ? std::next(failed) : failed, batches_.end());
}

void Pipeline::begin_stopping(std::string error) {
    phase_ = phase_ == Phase::ended ? phase_ : Phase::stopping;
    stop_error_ = std::move(error);
}

void Pipeline::stop() {
    const Ending ending =
        ports_.session.keep_books([&] { return unless_refused(ports_.store.stop_cursor(stop_error_)); });
    if (conclude(ending) == Outcome::committed) {
        ports_.session.announce_stop(stop_error_);
        restart();
    }
}

}  // namespace mdm::worker
