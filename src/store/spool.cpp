#include "store/spool.h"

#include "core/varint.h"

extern "C" {
#include <pgstat.h>
#include <storage/fd.h>
}

namespace mdm::store {

namespace {

void visit_records(std::string_view bytes, const std::function<void(std::string_view)>& visit) {
    for (ByteReader in(bytes); !in.done();) {
        visit(in.counted());
    }
}

}  // namespace

void Spool::add(std::string_view record) {
    append_counted(records_, record);
    if (records_.size() >= max_in_memory_) {
        spill();
    }
}

void Spool::spill() {
    const auto size = static_cast<int>(records_.size());
    pg::call([&] {
        // It has to outlast the transaction that decoding runs in.
        file_ = file_ < 0 ? OpenTemporaryFile(true) : file_;
        errno = ENOSPC;
        if (FileWrite(file_, records_.data(), size, file_size_, WAIT_EVENT_BUFFILE_WRITE) != size) {
            ereport(ERROR, errcode_for_file_access(), errmsg("could not write to a temporary file: %m"));
        }
    });
    file_size_ += size;
    spilled_sizes_.push_back(size);
    records_ = Buffer();
}

void Spool::for_each(const std::function<void(std::string_view)>& visit) const {
    int64_t offset = 0;
    for (const size_t spilled : spilled_sizes_) {
        const auto size = static_cast<int>(spilled);
        Buffer part;
        char* bytes = part.room(size);
        pg::call([&] {
            if (FileRead(file_, bytes, size, offset, WAIT_EVENT_BUFFILE_READ) != size) {
                ereport(ERROR, errcode_for_file_access(), errmsg("could not read from a temporary file: %m"));
            }
        });
        visit_records({bytes, spilled}, visit);
        offset += size;
    }
    visit_records(records_.view(), visit);
}

void Spool::drain(const std::function<void(std::string_view)>& visit) {
    for_each(visit);
    clear();
}

void Spool::clear() {
    if (file_ >= 0) {
        pg::call([&] { FileClose(std::exchange(file_, -1)); });
    }
    spilled_sizes_.clear();
    file_size_ = 0;
    records_.clear();
}

}  // namespace mdm::store
