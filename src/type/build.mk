# Loops over a vector's values are worth vectorizing.
$(patsubst %.c,%.o,$(wildcard src/type/*.c src/common/text/*.c) src/common/distance.c): override CPPFLAGS += -O3 -fno-math-errno

UNIT_TESTS += $(BUILD)/bin/test_distance $(BUILD)/bin/test_parse
$(BUILD)/bin/test_distance: $(call objects,test/unit/test_distance.c src/common/distance.c)
$(BUILD)/bin/test_parse: $(call objects,test/unit/test_parse.c \
                                        $(patsubst %,src/common/text/%.c,parse number spelling batch))
