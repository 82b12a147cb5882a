#include "common/text/number.h"

#include <float.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The most digits that always fit in a uint64_t. */
#define QUICK_DIGITS 19
/* With that many digits, a power outside these gives no normal float. */
#define MIN_POWER (-56)
#define MAX_POWER 38
/* Any larger exponent gives zero or infinity, however many digits stand before it. */
#define EXPONENT_CAP 100000000
/* A number halfway between two floats has fewer significant digits than this. */
#define DECIDING_DIGITS 120
/* The 29 bits of a double that a float drops, and how near to one half they may come. */
#define DROPPED_BITS 0x1FFFFFFF
#define DROPPED_HALF 0x10000000
#define TIE_MARGIN 8

static const double powers_of_ten[MAX_POWER - MIN_POWER + 1] = {
	1e-56, 1e-55, 1e-54, 1e-53, 1e-52, 1e-51, 1e-50, 1e-49, 1e-48, 1e-47, 1e-46, 1e-45,
	1e-44, 1e-43, 1e-42, 1e-41, 1e-40, 1e-39, 1e-38, 1e-37, 1e-36, 1e-35, 1e-34, 1e-33,
	1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27, 1e-26, 1e-25, 1e-24, 1e-23, 1e-22, 1e-21,
	1e-20, 1e-19, 1e-18, 1e-17, 1e-16, 1e-15, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9,
	1e-8,  1e-7,  1e-6,  1e-5,  1e-4,  1e-3,  1e-2,  1e-1,  1e0,   1e1,   1e2,   1e3,
	1e4,   1e5,   1e6,   1e7,   1e8,   1e9,   1e10,  1e11,  1e12,  1e13,  1e14,  1e15,
	1e16,  1e17,  1e18,  1e19,  1e20,  1e21,  1e22,  1e23,  1e24,  1e25,  1e26,  1e27,
	1e28,  1e29,  1e30,  1e31,  1e32,  1e33,  1e34,  1e35,  1e36,  1e37,  1e38};

bool
skip_sign(const char **text)
{
	const char *at = *text;

	/* The minus sign U+2212 and the en dash U+2013. */
	if (*at == '\xE2' && (!strncmp(at, "\xE2\x88\x92", 3) || !strncmp(at, "\xE2\x80\x93", 3)))
	{
		*text += 3;
		return true;
	}
	*text += (*at == '-') | (*at == '+');
	return *at == '-';
}

/* Reads e-5, Fortran's D-05 or Julia's f-5. */
static const char *
read_exponent(const char *text, int *exponent)
{
	char letter = (char) (*text | 0x20);
	int magnitude = 0;

	if (letter < 'd' || letter > 'f')
		return text;

	const char *at = text + 1;
	bool negative = skip_sign(&at);

	if (!is_digit(*at))
		return letter == 'e' ? text : text + 1; /* the suffix of 1.5f */
	for (; is_digit(*at); at++)
		if (magnitude < EXPONENT_CAP)
			magnitude = magnitude * 10 + (*at - '0');
	*exponent += negative ? -magnitude : magnitude;
	return at;
}

/* The digits from `at` to `end`, less any point, times ten to `exponent`. */
static float
round_exactly(const char *at, const char *end, int exponent)
{
	char text[DECIDING_DIGITS + 16] = "0";
	int length = 1;
	bool dropped = false;

	for (; at < end; at++)
	{
		if (*at == '.' || (*at == '0' && length == 1))
			continue;
		if (length <= DECIDING_DIGITS)
			text[length++] = *at;
		else
		{
			dropped |= *at != '0';
			exponent++;
		}
	}
	/* One more digit, 1 if anything was dropped, keeps a near tie on its right side. */
	snprintf(text + length, sizeof(text) - length, "%de%d", dropped, exponent - 1);
	return strtof(text, NULL);
}

/*
 * The product in double is within two units in its last place of the truth, so it rounds to the
 * right float unless the 29 bits that a float drops are about one half.
 */
static inline bool
round_quickly(uint64_t digits, int exponent, float *value)
{
	if (exponent < MIN_POWER || exponent > MAX_POWER)
		return false;

	double product = (double) digits * powers_of_ten[exponent - MIN_POWER];
	uint64_t bits;

	if ((product < FLT_MIN && digits != 0) || product > FLT_MAX)
		return false;
	memcpy(&bits, &product, sizeof(bits));
	*value = (float) product;
	return (bits & DROPPED_BITS) - (DROPPED_HALF - TIE_MARGIN) > 2 * (uint64_t) TIE_MARGIN;
}

const char *
read_number(const char *text, float *value)
{
	static const float signs[] = {1, -1}; /* a branch would be mispredicted half of the time */
	bool negative = skip_sign(&text);
	const char *at = text;
	uint64_t digits = 0;
	int exponent = 0;

	for (; is_digit(*at); at++)
		digits = digits * 10 + (*at - '0');

	int count = (int) (at - text);
	bool below_one = count == 1 && digits == 0;

	if (*at == '.')
	{
		const char *fraction = ++at;

		for (; is_digit(*at); at++)
			digits = digits * 10 + (*at - '0');
		exponent = (int) (fraction - at);
		count -= exponent;
	}
	if (count == 0)
		return NULL;

	const char *end = read_exponent(at, &exponent);

	if (count - below_one > QUICK_DIGITS || !round_quickly(digits, exponent, value))
		*value = round_exactly(text, at, exponent);
	*value *= signs[negative];
	return end;
}
