# What is built beside the extension: unit tests, fuzzers and the benchmark's own programs.

UNIT_OBJECTS := $(patsubst test/unit/%.cpp,$(BUILD)/unit/%.o,$(wildcard test/unit/*.cpp))
CORE_OBJECTS := $(filter $(BUILD)/folders/core.o $(BUILD)/folders/core/% $(BUILD)/core/%,$(OBJECTS))
# Delivery needs no server, but for these files.
SERVER_BOUND := renderer server_ports versions
DELIVERY_OBJECTS := $(patsubst src/%.cpp,$(BUILD)/%.o,src/sink/ledger.cpp \
	$(filter-out $(SERVER_BOUND:%=src/worker/delivery/%.cpp),$(wildcard src/worker/delivery/*.cpp)))

$(BUILD)/unit/%.o: test/unit/%.cpp $(BUILD)/compile.flags
	@mkdir -p $(@D)
	@echo "  CXX  $<"
	@$(LAUNCHER) $(COMPILER) $(COMPILE_FLAGS) $(WARNINGS) -MMD -MP -c $< -o $@

$(BUILD)/unit_tests: $(UNIT_OBJECTS) $(CORE_OBJECTS) $(DELIVERY_OBJECTS)
	@echo "  LINK $@"
	@$(COMPILER) $^ $(LINK_FLAGS) $(shell pkg-config --libs gtest_main) -o $@

unit: $(BUILD)/unit_tests
	$< --gtest_brief=1 $(if $(FILTER),--gtest_filter='$(FILTER)')

-include $(UNIT_OBJECTS:.o=.d) $(DELIVERY_OBJECTS:.o=.d)

# Each test/fuzz/NAME.cpp is a libFuzzer target over core/ and the files that its line `// sources:` names.
# It may have a dictionary in test/fuzz/NAME.dict.

FUZZERS ?= $(basename $(notdir $(wildcard test/fuzz/*.cpp)))
FUZZ_SECONDS ?= 60
FUZZ_COMPILER := clang++-$(or $(LLVM_VERSION),16)
fuzz_sources = test/fuzz/$(1).cpp $(filter src/core/%,$(SOURCES)) $(shell sed -n 's|^// sources:||p' test/fuzz/$(1).cpp)

build/fuzz/%.o: %.cpp
	@mkdir -p $(@D)
	@echo "  CXX  $<"
	@$(FUZZ_COMPILER) -std=c++20 $(DEFINES) $(INCLUDES) -O1 -g $(SANITIZERS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

define fuzzer
build/fuzz/$(1): $(patsubst %.cpp,build/fuzz/%.o,$(sort $(call fuzz_sources,$(1))))
	@$(FUZZ_COMPILER) $$^ $(SANITIZERS) -fsanitize=fuzzer $(LINK_FLAGS) -o $$@

run-fuzzer-$(1): build/fuzz/$(1)
	mkdir -p $$<.corpus
	$$< -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 -artifact_prefix=$$<. \
		$(addprefix -dict=,$(wildcard test/fuzz/$(1).dict)) $$<.corpus
endef
$(foreach name,$(FUZZERS),$(eval $(call fuzzer,$(name))))

fuzzers: $(FUZZERS:%=build/fuzz/%)
run-fuzzers: $(FUZZERS:%=run-fuzzer-%)
-include $(wildcard build/fuzz/*/*/*.d build/fuzz/*/*/*/*.d)

# The benchmark's two limits: decoding that writes nothing, and librdkafka with nothing before it.

$(BUILD)/bench/empty_plugin.so: bench/empty_plugin.cpp $(BUILD)/compile.flags
	@mkdir -p $(@D)
	$(COMPILER) $(COMPILE_FLAGS) $(SERVER_INCLUDES) $(WARNINGS) -shared $< -o $@

$(BUILD)/bench/produce: bench/produce.cpp $(BUILD)/compile.flags
	@mkdir -p $(@D)
	$(COMPILER) $(COMPILE_FLAGS) $(WARNINGS) $< $(LINK_FLAGS) -o $@

bench-programs: $(BUILD)/bench/empty_plugin.so $(BUILD)/bench/produce

.PHONY: unit fuzzers run-fuzzers bench-programs
