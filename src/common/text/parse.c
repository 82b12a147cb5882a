/*
 * The grammar:
 *
 *     text     = sequence
 *     sequence = item { separator item }
 *     item     = number | bracket sequence bracket | quote sequence quote
 *              | name "(" sequence { "," option "=" anything } ")" | name "[" sequence "]"
 *              | "{" index ":" number { "," index ":" number } "}"
 *
 * Two rules refuse what is ambiguous. A sequence keeps to one kind of separator, so 0,5;1,5 is
 * neither guessed to be two values nor four. And an item that is a list stands alone in its
 * sequence, so a batch of one is read and a batch of two is not.
 */
#include "common/text/parse.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "common/text/number.h"
#include "common/text/spelling.h"

/* Bounds the recursion. Real exports nest less than ten deep. */
#define MAX_DEPTH 32

typedef struct Parser
{
	const char *at;
	float *values;
	int count;
	int depth;
	int brackets; /* open around `at` */
} Parser;

typedef enum Separator
{
	SEPARATOR_NONE,
	SEPARATOR_COMMA,
	SEPARATOR_SEMICOLON,
	SEPARATOR_SPACE,
	SEPARATOR_LINE,
} Separator;

static ParseStatus parse_sequence(Parser *parser, const Enclosure *enclosure, bool *is_list);

static ParseStatus
parse_number(Parser *parser, const char *end, float value)
{
	if (isinf(value))
		return PARSE_OUT_OF_RANGE;
	if (parser->count == FACEVEC_MAX_DIMS)
		return PARSE_TOO_MANY_DIMS;
	parser->values[parser->count++] = value;
	parser->at = end;
	return PARSE_OK;
}

static ParseStatus
parse_enclosed(Parser *parser, const Enclosure *enclosure, bool *is_list)
{
	if (parser->depth == MAX_DEPTH)
		return PARSE_TOO_DEEP;
	parser->at += strlen(enclosure->open);
	parser->depth++;
	parser->brackets += !enclosure->is_quote;

	ParseStatus status = parse_sequence(parser, enclosure, is_list);

	parser->depth--;
	parser->brackets -= !enclosure->is_quote;
	if (status == PARSE_OK)
		parser->at += strlen(enclosure->close);
	return status;
}

/* Names the reason why no item starts at `at`. */
static ParseStatus
diagnose_item(const char *at)
{
	if (*at == ',' || *at == ';')
		return PARSE_EMPTY_ELEMENT;
	if (is_ellipsis(at))
		return PARSE_SHORTENED;
	if (is_closing_bracket(*at))
		return PARSE_STRAY_BRACKET;
	skip_sign(&at);
	switch (read_word(&at))
	{
		case WORD_NAN:
			return PARSE_NAN;
		case WORD_INFINITY:
			return PARSE_INFINITE;
		case WORD_NULL:
			return PARSE_NULL_ELEMENT;
		default:
			return PARSE_NOT_A_NUMBER;
	}
}

/*
 * JSON.stringify writes a typed array as {"0":1,"1":2}, and other tools may reorder the keys. Not
 * inlined, so that `seen` is not in each frame of the recursion.
 */
__attribute__((noinline)) static ParseStatus
parse_typed_array(Parser *parser)
{
	bool seen[FACEVEC_MAX_DIMS] = {false};
	const char *at = parser->at;
	int cells = 0;

	if (parser->count > 0)
		return PARSE_SEVERAL_VECTORS;
	do
	{
		long index;
		float value;
		const char *cell = read_index_key(skip_any_space(at + 1), &index);

		if (!cell)
			return PARSE_OBJECT;
		if (index >= FACEVEC_MAX_DIMS)
			return PARSE_TOO_MANY_DIMS;
		if (seen[index])
			return PARSE_OBJECT;
		parser->count = (int) index;
		if (!(at = read_number(cell, &value)))
			return enclosure_at(cell) ? PARSE_OBJECT : diagnose_item(cell);
		if (isinf(value))
			return PARSE_OUT_OF_RANGE;
		parser->values[index] = value;
		seen[index] = true;
		cells++;
		at = skip_any_space(at);
	} while (*at == ',');
	if (*at != '}')
		return *at ? PARSE_NOT_A_NUMBER : PARSE_MISSING_BRACKET;
	for (parser->count = 0; parser->count < cells; parser->count++)
		if (!seen[parser->count])
			return PARSE_EMPTY_ELEMENT;
	parser->at = at + 1;
	return PARSE_OK;
}

static ParseStatus
parse_item(Parser *parser, bool *is_list)
{
	float value;
	const char *end = read_number(parser->at, &value);

	*is_list = false;
	if (end)
		return parse_number(parser, end, value);

	long index;

	if (*parser->at == '{' && read_index_key(skip_any_space(parser->at + 1), &index))
	{
		*is_list = true;
		return parse_typed_array(parser);
	}
	if (is_object(parser->at))
		return PARSE_OBJECT;

	const char *start = skip_constructor(parser->at);
	const Enclosure *enclosure = enclosure_at(start);

	if (!enclosure)
		return diagnose_item(parser->at);

	/* np.float32(1) and "1" are still numbers, but [1] and (1) are lists. */
	bool keeps_kind = enclosure->is_quote || (start != parser->at && *start == '(');

	parser->at = start;

	ParseStatus status = parse_enclosed(parser, enclosure, is_list);

	*is_list |= !keeps_kind;
	return status;
}

static bool
at_end(const Parser *parser, const Enclosure *enclosure)
{
	if (!enclosure)
		return *parser->at == '\0';
	return *parser->at == *enclosure->close && starts_with(parser->at, enclosure->close);
}

static ParseStatus
missing_end(const Enclosure *enclosure)
{
	return enclosure->is_quote ? PARSE_MISSING_QUOTE : PARSE_MISSING_BRACKET;
}

/* Reads what stands between two items; `gap` describes the last white space in it. */
static Separator
read_separator(Parser *parser, Gap *gap)
{
	const char *start = parser->at;

	parser->at = skip_space(start, gap);

	int comma = comma_length(parser->at);

	if (comma || *parser->at == ';')
	{
		parser->at = skip_space(parser->at + (comma ? comma : 1), gap);
		return comma ? SEPARATOR_COMMA : SEPARATOR_SEMICOLON;
	}
	if (parser->at == start)
		return SEPARATOR_NONE;
	/* Within brackets a line break is only wrapping. Without them it may end a vector. */
	return gap->lines > 0 && parser->brackets == 0 ? SEPARATOR_LINE : SEPARATOR_SPACE;
}

/* Whether the separator before the end of a sequence is mere punctuation, not a lost value. */
static bool
may_trail(Separator separator, Gap gap, const Enclosure *enclosure, int items, bool is_list)
{
	if ((separator != SEPARATOR_COMMA && separator != SEPARATOR_SEMICOLON) || is_list)
		return true;
	/* A row of cells whose last one is empty. */
	if (!enclosure || enclosure->is_quote)
		return false;
	/* A pretty-printer's last line, or Python's (1,). */
	return gap.lines > 0 || (items == 1 && *enclosure->close == ')');
}

/* In a row of cells that tabs divide, a tab at either end stands beside an empty cell. */
static bool
divides_cells(const Parser *parser, Separator separator, Gap gap)
{
	return parser->brackets == 0 && separator == SEPARATOR_SPACE && gap.tabs > 0;
}

/* Checks the separator before a further number against the `earlier` one of its sequence. */
static ParseStatus
check_separator(Separator separator, Separator earlier, Gap gap)
{
	if ((separator == SEPARATOR_LINE && gap.lines > 1) ||
	    (separator == SEPARATOR_SPACE && gap.lines == 0 && gap.tabs > 1))
		return PARSE_EMPTY_ELEMENT;
	if (earlier == SEPARATOR_NONE || earlier == separator)
		return PARSE_OK;
	if (earlier == SEPARATOR_LINE || separator == SEPARATOR_LINE)
		return PARSE_SEVERAL_LINES;
	return PARSE_MIXED_SEPARATORS;
}

/* Names the fault in text that follows a whole list. */
static ParseStatus
diagnose_after_list(Parser *parser)
{
	bool is_list;
	ParseStatus status = parse_item(parser, &is_list);

	if (status == PARSE_OK)
		return is_list ? PARSE_SEVERAL_VECTORS : PARSE_TRAILING_TEXT;
	if (status == PARSE_SHORTENED || status == PARSE_STRAY_BRACKET)
		return status;
	return is_list ? PARSE_SEVERAL_VECTORS : PARSE_TRAILING_TEXT;
}

/* Nearly all input is numbers with bare commas between them. Stops after the last such number. */
static void
read_plain_run(Parser *parser)
{
	float value;
	const char *end;

	while (*parser->at == ',' &&
	       (end = read_number(parser->at + 1 + (parser->at[1] == ' '), &value)))
		if (parse_number(parser, end, value) != PARSE_OK)
			return;
}

/* Stops at the end of `enclosure`, or of the text if that is NULL. */
static ParseStatus
parse_sequence(Parser *parser, const Enclosure *enclosure, bool *is_list)
{
	Separator earlier = SEPARATOR_NONE;
	bool tabbed = false;
	Gap gap;

	*is_list = false;
	parser->at = skip_space(parser->at, &gap);

	bool starts_with_tab = gap.tabs > 0 && gap.lines == 0;

	if (at_end(parser, enclosure))
		return !enclosure ? PARSE_BLANK : enclosure->is_quote ? PARSE_EMPTY_ELEMENT : PARSE_NO_DIMS;
	if (enclosure && *enclosure->close == ')')
		parser->at = skip_type_code(parser->at);

	for (int items = 1;; items++)
	{
		if (enclosure && *parser->at == '\0')
			return missing_end(enclosure);

		bool item_is_list;
		ParseStatus status = parse_item(parser, &item_is_list);

		if (status != PARSE_OK)
			return status;
		if (item_is_list && items > 1)
			return PARSE_SEVERAL_VECTORS;
		if (earlier == SEPARATOR_COMMA)
			read_plain_run(parser);
		*is_list = item_is_list || items > 1;

		const char *item_end = parser->at;
		Separator separator = read_separator(parser, &gap);

		if (enclosure && *enclosure->close == ')' && separator == SEPARATOR_COMMA && items == 1)
		{
			const char *end = skip_options(parser->at);

			if (end != parser->at)
				separator = SEPARATOR_NONE;
			parser->at = end;
		}
		if (at_end(parser, enclosure))
		{
			bool whole = may_trail(separator, gap, enclosure, items, item_is_list) &&
			             !(tabbed && *item_end == '\t');

			return whole ? PARSE_OK : PARSE_EMPTY_ELEMENT;
		}
		if (enclosure && (*parser->at == '\0' || is_closing_bracket(*parser->at)))
			return missing_end(enclosure);
		if (is_ellipsis(parser->at) || (*parser->at == '.' && is_ellipsis(parser->at - 1)))
			return PARSE_SHORTENED;
		if (item_is_list)
			return diagnose_after_list(parser);
		if (is_closing_bracket(*parser->at))
			return PARSE_STRAY_BRACKET;
		if (separator == SEPARATOR_NONE)
		{
			parser->count--; /* its start looked like a number */
			return PARSE_NOT_A_NUMBER;
		}
		if ((status = check_separator(separator, earlier, gap)) != PARSE_OK)
			return status;
		earlier = separator;
		tabbed = divides_cells(parser, separator, gap);
		if (tabbed && starts_with_tab)
		{
			parser->count = 0;
			return PARSE_EMPTY_ELEMENT;
		}
	}
}

ParseStatus
parse_vector(const char *text, float *values, int *count)
{
	const size_t limit = (size_t) MAX_VECTOR_TEXT_MB << 20;
	Parser parser = {.values = values};
	const Enclosure *frame;
	bool is_list;

	*count = 0;
	if (strnlen(text, limit + 1) > limit)
		return PARSE_TOO_LONG;
	parser.at = skip_preamble(text, &frame);

	ParseStatus status = parse_sequence(&parser, frame, &is_list);

	assert(parser.depth == 0 && parser.count <= FACEVEC_MAX_DIMS);
	assert(status != PARSE_OK || parser.count > 0);
	*count = parser.count;
	if (status == PARSE_OK && frame && *skip_any_space(parser.at + strlen(frame->close)))
		return PARSE_TRAILING_TEXT;
	if ((status == PARSE_OK || status == PARSE_SEVERAL_VECTORS) && has_decimal_commas(text))
		return PARSE_DECIMAL_COMMAS;
	return status;
}
