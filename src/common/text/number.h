/* Decimal text to float32. Uses no server header. */
#ifndef FACEVEC_COMMON_TEXT_NUMBER_H
#define FACEVEC_COMMON_TEXT_NUMBER_H

#include <stdbool.h>

static inline bool
is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* Steps over a plus or minus sign, typographic ones too. Returns whether it was a minus. */
extern bool skip_sign(const char **text);

/*
 * Reads the number at the start of `text`, correctly rounded; one that is too large gives an
 * infinity. Returns where it ends, or NULL if there is none.
 */
extern const char *read_number(const char *text, float *value);

#endif
