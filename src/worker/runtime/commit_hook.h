// What a session tells the workers when its transaction ends.
#pragma once

namespace mdm::worker {

void install_commit_hook();
// For our own workers, whose bookkeeping is of no interest to capture.
void wake_capture_on_commit(bool wake);

// For a transaction that has left the making of the slot to the capture worker.
void await_slot_after_commit();

// Has the delivery workers read cursors and dead letters again: after resume, or marking rows for redrive.
void notify_workers_at_commit();

}  // namespace mdm::worker
