#include "worker/verify/expectations.h"

#include "pg/transaction.h"

namespace mdm::worker::verify {

namespace {

constexpr size_t roots_per_page = 2000;

class Expecter {
  public:
    Expecter(Interpreter& interpreter, Tally& tally) : interpreter_(interpreter), tally_(tally) {}

    // Returns whether there are more.
    bool take_page(Renderer& renderer) {
        const catalog::Publisher& publisher = renderer.publisher();
        if (config_ != renderer.config()) {
            scan_.reset();
            config_ = renderer.config();
            scan_ =
                assemble::make_scan(*config_, publisher, publisher.root_id, "", assemble::Reading::every_key);
        }
        const assemble::Page page = scan_->read(last_key_, roots_per_page, {});
        units_.clear();
        required_.clear();
        for (const Event& event : page.chunk->events()) {
            units_.push_back({publisher.root_id, packed_key(*event.shape, event.new_row)});
            required_.push_back(!event.audience->empty());
        }
        for (size_t first = 0; first < units_.size(); first += publisher.batch_size) {
            note_or_halve(renderer, first, std::min<size_t>(publisher.batch_size, units_.size() - first));
        }
        last_key_ = page.last_key;
        roots_ += units_.size();
        return !page.finished;
    }

    size_t roots() const { return roots_; }

  private:
    // NOLINTNEXTLINE(misc-no-recursion): it halves
    void note_or_halve(Renderer& renderer, size_t first, size_t count) {
        const auto error = pg::permanent_error_of([&] {
            const Rendered rendered = renderer.render(std::span(units_).subspan(first, count), 0);
            for (const Message& message : rendered.messages->list) {
                if (const Meaning meaning = interpreter_.of_rendered(*rendered.messages, message, identity_);
                    !meaning.gone) {
                    note(first + message.unit, meaning.digest);
                }
            }
        });
        if (error && count > 1) {
            note_or_halve(renderer, first, count / 2);
            note_or_halve(renderer, first + count / 2, count - count / 2);
        } else if (error) {
            note_unmade(renderer, first);
        }
    }

    // It would be a dead letter, so whatever the target has is not it. A key that cannot be sent either is in
    // no target.
    void note_unmade(Renderer& renderer, size_t unit) {
        pg::permanent_error_of([&] {
            const std::string key = renderer.published_key(units_[unit]);
            const auto gone = renderer.render_gone({&key, 1}, 0);
            interpreter_.of_rendered(*gone, gone->list.at(0), identity_);
            note(unit, std::nullopt);
        });
    }

    void note(size_t unit, std::optional<uint64_t> digest) {
        tally_.add(identity_, Expected{digest, required_[unit], units_[unit].key});
    }

    Interpreter& interpreter_;
    Tally& tally_;
    catalog::ConfigPtr config_;
    std::unique_ptr<assemble::Scan> scan_;
    std::string last_key_;
    size_t roots_ = 0;
    std::vector<Unit> units_;
    std::vector<bool> required_;
    std::string identity_;
};

}  // namespace

void expect_documents(Subject& subject, Interpreter& interpreter, Tally& tally) {
    Expecter expecter(interpreter, tally);
    for (bool more = true; more;) {
        subject.show(concat("reading the tables: ", expecter.roots(), " roots so far"));
        subject.transact([&](Renderer& renderer) { more = expecter.take_page(renderer); });
    }
}

}  // namespace mdm::worker::verify
