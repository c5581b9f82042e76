// What the server lends to a sink.
#pragma once

#include "sink/sink.h"

namespace mdm::worker {

const sink::Host& sink_host();

}  // namespace mdm::worker
