// Each of these refuses a format whose messages are anything else.
#pragma once

#include "sink/sink.h"

namespace mdm::sink {

void require_values(const Spec& spec);
void require_json(const Spec& spec);
void require_xml(const Spec& spec);

}  // namespace mdm::sink
