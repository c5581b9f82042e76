#include "worker/verify/verification.h"

#include <unordered_set>

#include "pg/transaction.h"
#include "store/repairs.h"
#include "worker/control/publisher.h"
#include "worker/verify/expectations.h"
#include "worker/verify/judge.h"
#include "worker/verify/repair.h"

namespace mdm::worker::verify {

namespace {

constexpr size_t keys_per_step = 2000;
constexpr std::string_view adopt_hint =
    "If this publisher sent them all, in an earlier life of its own or of the database, pass adopt => true.";

template <typename Item, typename Step>
void in_steps(const std::vector<Item>& items, const Step& step) {
    for (size_t first = 0; first < items.size(); first += keys_per_step) {
        step(std::span(items).subspan(first, std::min(keys_per_step, items.size() - first)));
    }
}

class Round {
  public:
    Round(Subject& subject, const Request& request) : subject_(subject), request_(request) {
        subject_.transact([&](Renderer& renderer) {
            const catalog::Publisher& publisher = renderer.publisher();
            in_database_ = renderer.sink_type().open_database != nullptr;
            target_ = renderer.sink_type().read_back(renderer.sink_spec(), wait_or_stop);
            interpreter_.emplace(renderer.options(), renderer.config()->entity(publisher.root_id).name,
                                 *target_);
            judge_.emplace(request, subject_.stream_id(), renderer.reserve_versions(1),
                           store::had_earlier_stream(publisher.id));
        });
        subject_.flush();
        subject_.show("opening " + target_->title());
        use_target([&] { target_->mark(); });
        expect_documents(subject_, interpreter(), tally_);
        catch_up([](const std::string& /*identity*/, const Meaning& /*meaning*/) {});
        judge().authors().decide();
    }

    // Returns how many keys have a problem. Refuses a repair that could remove what is not ours.
    size_t report(const Report& to_user) {
        size_t count = 0;
        for (size_t bucket = 0; bucket < Tally::bucket_count; ++bucket) {
            subject_.show(concat("comparing: ", bucket * 100 / Tally::bucket_count, '%'));
            in_steps(findings_in(bucket), [&](std::span<const Finding> findings) {
                std::vector<std::string> keys;
                subject_.transact([&](Renderer& renderer) {
                    const ShapePtr shape = renderer.published_shape(renderer.publisher().root_id);
                    keys.clear();
                    for (const Finding& finding : findings) {
                        keys.push_back(interpreter().key_json(finding.identity, *shape));
                    }
                });
                for (size_t i = 0; i < keys.size(); ++i) {
                    to_user(keys[i], problem_names.at(static_cast<size_t>(findings[i].problem)));
                }
                count += findings.size();
            });
        }
        report_strangers();
        return count;
    }

    // As when a server with a faster clock has sent before us.
    void warn_of_versions_ahead() const {
        if (highest_version_ > judge_.value().ceiling()) {
            pg::report(WARNING,
                       concat(target_->title(), " holds a document whose version is above any that ",
                              subject_.title(), " has given"),
                       "Have those consumers forget the versions, or move to a new target.",
                       "Consumers that keep the highest version will ignore later documents of its key, a "
                       "repair's included.");
        }
    }

    void remove_files() { tally_.clear(); }

    void repair() {
        constexpr size_t most_strays = 50'000;
        std::vector<Stray> strays;
        for (size_t bucket = 0; bucket < Tally::bucket_count; ++bucket) {
            subject_.show(concat("repairing: ", bucket * 100 / Tally::bucket_count, '%'));
            in_steps(findings_in(bucket),
                     [&](std::span<const Finding> findings) { republish_or_set_aside(findings, strays); });
            if (strays.size() >= most_strays || (bucket + 1 == Tally::bucket_count && !strays.empty())) {
                remove_strays(std::exchange(strays, {}));
            }
        }
        subject_.flush();
    }

  private:
    using Watch = std::function<void(const std::string& identity, const Meaning& meaning)>;

    Interpreter& interpreter() { return interpreter_.value(); }
    Judge& judge() { return judge_.value(); }

    void use_target(const std::function<void()>& body) {
        if (in_database_) {
            subject_.transact([&](Renderer& /*renderer*/) { body(); });
        } else {
            pg::check_for_interrupts();
            body();
        }
    }

    void catch_up(const Watch& watch) {
        subject_.flush();
        // Compaction may have replaced a message, before a long read came to it, with one past the end.
        read_to_end(watch);
        read_to_end(watch);
    }

    void read_to_end(const Watch& watch) {
        std::string identity;
        const auto visit = [&](const sink::StoredMessage& message) {
            ++messages_;
            if (!message.key) {
                strangers_ += request_.adopt ? 0 : 1;
                return;
            }
            const Meaning meaning = interpreter().of_stored(message, identity);
            judge().authors().note(meaning);
            highest_version_ = std::max(highest_version_, meaning.version);
            tally_.add(identity, Seen{meaning, message.partition, message.timestamp, message.after_mark,
                                      message.misplaced});
            watch(identity, meaning);
        };
        use_target([&] { target_->aim(); });
        for (bool more = true; more;) {
            const std::string holdup = target_->holdup();
            subject_.show(concat("reading ", target_->title(), ": ", messages_, " messages so far",
                                 holdup.empty() ? "" : "; ", holdup));
            use_target([&] { more = target_->read(visit); });
        }
        judge().set_ceiling(subject_.reserve_versions(1));
    }

    std::vector<Finding> findings_in(size_t bucket) {
        pg::check_for_interrupts();
        std::vector<Finding> findings;
        for (const auto& [identity, entry] : tally_.load(bucket)) {
            if (std::optional<Finding> finding = judge().finding_for(identity, entry)) {
                has_unnamed_extra_ =
                    has_unnamed_extra_ || std::ranges::any_of(finding->places, [](const Seen& seen) {
                        return seen.meaning.author == Meaning::Author::unnamed;
                    });
                findings.push_back(std::move(*finding));
            }
            if (judge().has_stranger(entry)) {
                ++strangers_;
                first_stranger_ = first_stranger_.empty() ? identity : first_stranger_;
            }
        }
        return findings;
    }

    void report_strangers() {
        if (request_.repair && has_unnamed_extra_ && !request_.adopt) {
            throw Error(sqlstate::not_in_prerequisite_state,
                        concat("cannot tell who sent the extra keys in ", target_->title(),
                               ", since its messages have neither headers nor an envelope"),
                        std::string(adopt_hint));
        }
        if (strangers_ == 0) {
            return;
        }
        subject_.transact([&](Renderer& renderer) {
            const ShapePtr shape = renderer.published_shape(renderer.publisher().root_id);
            const std::string what =
                concat(target_->title(), " holds messages that ", subject_.title(), " did not send");
            const std::string example =
                first_stranger_.empty()
                    ? "no key"
                    : concat("the key ", utf8_prefix(interpreter().key_json(first_stranger_, *shape), 200));
            const std::string detail =
                concat("There are ", strangers_, request_.sees_all ? ". One has " + example : "", '.');
            if (request_.repair) {
                throw Error(sqlstate::not_in_prerequisite_state, "cannot repair, since " + what,
                            concat("Use mdm_events.republish for the keys that verify lists. ", adopt_hint),
                            detail);
            }
            pg::report(WARNING, what, concat("They are not listed as extra. ", adopt_hint), detail);
        });
    }

    void republish_or_set_aside(std::span<const Finding> findings, std::vector<Stray>& strays) {
        const size_t before = strays.size();
        subject_.transact([&](Renderer& renderer) {
            strays.resize(before);
            std::vector<std::string> root_keys;
            for (const Finding& finding : findings) {
                if (finding.problem == Problem::extra) {
                    classify_extra(renderer, interpreter(), finding.identity, finding.places, root_keys,
                                   strays);
                } else {
                    root_keys.push_back(finding.root_key);
                }
            }
            republish(renderer.publisher(), root_keys);
        });
    }

    // A stray's root may come back at any time. The versions are taken before the wait, so a document that
    // has a lower one is read here, and its key is left alone. Any later document has a higher one, and so
    // wins with consumers that go by versions. For those that go by order, the next round sends it again.
    void remove_strays(std::vector<Stray> strays) {
        uint64_t version = subject_.reserve_versions(strays.size());
        std::unordered_set<std::string> doomed;
        for (const Stray& stray : strays) {
            doomed.insert(stray.identity);
        }
        catch_up([&](const std::string& identity, const Meaning& /*meaning*/) { doomed.erase(identity); });
        std::erase_if(strays, [&](const Stray& stray) { return !doomed.contains(stray.identity); });
        std::ranges::sort(strays, {}, &Stray::partition);
        for (auto first = strays.begin(); first != strays.end();) {
            const auto end = std::ranges::upper_bound(strays, first->partition, {}, &Stray::partition);
            send_removals(subject_, interpreter(), {first, end},
                          std::exchange(version, version + (end - first)));
            first = end;
        }
    }

    Subject& subject_;
    const Request& request_;
    bool in_database_ = false;
    std::unique_ptr<sink::Readback> target_;
    std::optional<Interpreter> interpreter_;
    std::optional<Judge> judge_;
    Tally tally_;
    uint64_t highest_version_ = 0;
    size_t messages_ = 0;
    bool has_unnamed_extra_ = false;
    size_t strangers_ = 0;  // keys whose last message is not ours, and messages with no key
    std::string first_stranger_;
};

}  // namespace

void run_verification(const Request& request, const Progress& progress, const Report& report) {
    Subject subject(request.publisher_id, progress);
    store::RepairScope scope;
    subject.transact([&](Renderer& /*renderer*/) { scope = store::repair_scope(request.publisher_id); });
    // A message can become a dead letter, or be overtaken. So only a round that finds nothing ends a repair.
    constexpr int most_repairs = 2;
    std::string example;
    const Report remember = [&](std::string_view key, std::string_view problem) {
        example = concat(utf8_prefix(key, 200), " is ", problem);
    };
    for (int repairs = 0;; ++repairs) {
        Round round(subject, request);
        const size_t left = round.report(repairs == 0 ? report : remember);
        if (left == 0 || !request.repair) {
            round.warn_of_versions_ahead();
            break;
        }
        if (repairs == most_repairs) {
            throw Error(sqlstate::data_exception,
                        concat("the repair has left ", left, left == 1 ? " key" : " keys", " wrong"),
                        "See mdm_events.dead_letters, and any triggers of a target table. Call verify to "
                        "list the keys.",
                        concat("The key ", example, '.'));
        }
        round.repair();
        round.remove_files();
    }
    if (request.repair) {
        subject.transact([&](Renderer& /*renderer*/) { store::settle_repair(request.publisher_id, scope); });
    }
}

}  // namespace mdm::worker::verify
