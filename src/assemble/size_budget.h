// Keeps the rows that are read for one delivery within mdm_events.max_document_size.
#pragma once

#include "core/error.h"
#include "core/text.h"
#include "pg/settings.h"

namespace mdm::assemble {

// Counts about the bytes that the trees will take as JSON, where a shared row is repeated under each parent.
class SizeBudget {
  public:
    explicit SizeBudget(size_t units) : units_(units) {}

    void spend(size_t bytes) {
        spent_ += bytes;
        if (spent_ > limit_) {
            throw Error(sqlstate::program_limit_exceeded,
                        concat(units_ == 1 ? "the document is too large: at least "
                                           : "the documents are too large: at least ",
                               spent_, " bytes, and mdm_events.max_document_size is ", limit_, " bytes"),
                        "Publish fewer columns or children, or raise mdm_events.max_document_size.");
        }
    }

  private:
    size_t units_;
    size_t limit_ = pg::settings.max_document_bytes();
    size_t spent_ = 0;
};

}  // namespace mdm::assemble
