#include "common/text/batch.h"

#include <ctype.h>
#include <string.h>

#include "common/text/spelling.h"

#define OPENERS "[{("
#define BRACKETS "[{()}]"
#define QUOTES "\"'"
#define LINE_ENDS "\r\n"

void (*batch_poll)(void);

/* Steps over the brackets or quotes that open at `at`. The parser checks that they pair. */
static const char *
skip_enclosed(const char *at)
{
	if (strchr(QUOTES, *at))
	{
		const char *end = strchr(at + 1, *at);

		return end ? end + 1 : at + strlen(at);
	}
	for (size_t depth = 0; *at; at += strcspn(at, BRACKETS))
	{
		if (batch_poll)
			batch_poll();
		depth += is_closing_bracket(*at++) ? -1 : 1;
		if (depth == 0)
			break;
	}
	return at;
}

/* A line goes on while a bracket is open, since NumPy wraps a long vector. */
static const char *
line_end(const char *at)
{
	for (;;)
	{
		at += strcspn(at, OPENERS LINE_ENDS);
		if (*at == '\0' || strchr(LINE_ENDS, *at))
			return at;
		at = skip_enclosed(at);
	}
}

/* NumPy puts only white space between rows, so an item also ends with its brackets or quotes. */
static const char *
item_end(const char *at)
{
	const char *rows = skip_constructor(at);

	at = rows + strcspn(rows, BRACKETS QUOTES ",;");
	return *at && strchr(OPENERS QUOTES, *at) ? skip_enclosed(at) : at;
}

/* Steps over blank lines and savetxt's comments. A tab that starts the next line is kept. */
static const char *
next_line(const char *at, int *line_breaks)
{
	Gap gap;
	const char *word = skip_space(at, &gap);

	*line_breaks = gap.lines;
	while (*word == '#')
		word = skip_any_space(word + strcspn(word, LINE_ENDS));
	while (*word && word > at && word[-1] == '\t')
		word--;
	return word;
}

static bool
is_null(const char *text, size_t length)
{
	const char *end = text;

	if (length == 2 && starts_with(text, "\\N")) /* as COPY writes it */
		return true;
	return read_word(&end) == WORD_NULL && end == text + length;
}

static BatchStatus
take_probe(Batch *batch, const char *start, const char *end)
{
	while (end > start && isspace((unsigned char) end[-1]) && (batch->close || end[-1] != '\t'))
		end--;
	if (is_null(start, end - start))
		return BATCH_NULL;

	bool quoted = end - start >= 2 && strchr(QUOTES, *start) && skip_enclosed(start) == end &&
	              end[-1] == *start;

	batch->probe = start + quoted;
	batch->length = end - quoted - batch->probe;
	return BATCH_PROBE;
}

static BatchStatus
next_on_line(Batch *batch)
{
	int line_breaks;
	const char *start = next_line(batch->at, &line_breaks);

	if (*start == '\0')
		return batch->started ? BATCH_END : BATCH_NOT_A_LIST;
	/* Whether it is a missing probe or mere spacing decides the numbers of all that follow. */
	if (batch->started && line_breaks > 1)
		return BATCH_BLANK_LINE;
	batch->started = true;
	batch->at = line_end(start);
	return take_probe(batch, start, batch->at);
}

/* Only the options and the end of the call may follow the list. */
static bool
ends_text(const Batch *batch, const char *at)
{
	at = skip_any_space(at);
	if (batch->in_call)
	{
		if (*at == ',')
			at = skip_options(skip_any_space(at + 1));
		if (*at != ')')
			return false;
		at = skip_any_space(at + 1 + (at[1] == '>')); /* of <tf.Tensor: ...> */
	}
	return *at == '\0';
}

static BatchStatus
next_in_list(Batch *batch)
{
	const char *start = skip_any_space(batch->at);

	if (*start == batch->close)
		return ends_text(batch, start + 1) ? BATCH_END : BATCH_NOT_A_LIST;
	if (*start == '\0' || is_closing_bracket(*start))
		return BATCH_NOT_A_LIST;

	const char *end = item_end(start);

	batch->at = skip_any_space(end);
	batch->at += *batch->at == ',' || *batch->at == ';';
	return take_probe(batch, start, end);
}

/* Whether the first item of a list is a single number, or the key of a typed array. */
static bool
starts_one_vector(const char *opener)
{
	Batch trial = {.at = opener + 1, .close = *enclosure_at(opener)->close};
	const char *first = skip_any_space(trial.at);

	if (is_object(opener))
		return true;
	return next_in_list(&trial) == BATCH_PROBE && trial.probe == first && trial.length > 0 &&
	       strcspn(first, OPENERS " \t") >= trial.length;
}

Batch
batch_open(const char *text, bool of_hashes)
{
	const Enclosure *frame;
	const char *start = skip_any_space(skip_preamble(text, &frame));
	const char *opener = skip_constructor(start);
	const char *end = line_end(start);
	Batch lines = {.at = text};

	if (*opener == '\0' || !strchr(OPENERS, *opener) || *skip_any_space(end) != '\0')
		return lines;

	bool in_call = opener != start && *opener == '(' && *skip_any_space(opener + 1) == '[';

	if (in_call)
		opener = skip_any_space(opener + 1);
	if (!of_hashes && starts_one_vector(opener))
	{
		/* A line break marks a file of one line. */
		lines.refused = *end == '\0';
		return lines;
	}
	return (Batch){.at = opener + 1, .close = *enclosure_at(opener)->close, .in_call = in_call};
}

BatchStatus
batch_next(Batch *batch)
{
	if (batch->refused)
		return BATCH_NOT_A_LIST;
	return batch->close ? next_in_list(batch) : next_on_line(batch);
}
