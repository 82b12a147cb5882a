/*
 * A face can reach the log through errors that facevec does not raise: a constraint's failing row,
 * a timeout, a trigger's message. So the log is filtered where it is written, for every statement
 * that has called a facevec function. The client still gets each message whole.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "tcop/tcopprot.h"

#include "privacy.h"
#include "settings.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define NUMBER_CHARACTERS "0123456789+-.eE"
#define SEPARATORS ",; \t\r\n\"':[]{}"

/* A facehash has this many hex digits, and a photo more. */
#define SHORTEST_HEX_VALUE 16
/* Outside brackets, fewer numbers in a row than this are more likely a date or a position. */
#define SHORTEST_BARE_LIST 4

/*
 * Hashes of the statements that have handled faces. A prepared statement reads its literals when it
 * is parsed, and may fail in a later message of the protocol before it calls facevec again.
 */
static uint32 statements[1024];
static TimestampTz marked_message;

static emit_log_hook_type next_hook;

static uint32
statement_hash(void)
{
	const char *text = debug_query_string ? debug_query_string : "";

	return hash_bytes((const unsigned char *) text, (int) strlen(text));
}

void
statement_handles_faces(void)
{
	if (likely(marked_message == GetCurrentStatementStartTimestamp()))
		return;

	uint32 hash = statement_hash();

	marked_message = GetCurrentStatementStartTimestamp();
	statements[hash % lengthof(statements)] = hash;
}

static bool
continues_name(char c)
{
	return isalnum((unsigned char) c) || c == '_';
}

/* Finds a statement that fails before its first call, as one that names a missing table does. */
static bool
names_our_function(const char *text)
{
	for (const char *c = text; *c; c++)
	{
		if ((c > text && continues_name(c[-1])) ||
		    (pg_strncasecmp(c, "face_", 5) != 0 && pg_strncasecmp(c, "eigenface", 9) != 0))
			continue;
		while (continues_name(c[1]))
			c++;
		if (c[1 + strspn(c + 1, "\" \t\r\n")] == '(')
			return true;
	}
	return false;
}

/* A parallel worker cannot know what its leader has called, and the leader repeats its errors. */
static bool
handles_faces(void)
{
	if (!debug_query_string)
		return false;

	uint32 hash = statement_hash();

	return marked_message == GetCurrentStatementStartTimestamp() || IsParallelWorker() ||
	       statements[hash % lengthof(statements)] == hash ||
	       names_our_function(debug_query_string);
}

static bool
has_digit(const char *text, size_t length)
{
	return strspn(text, "+-.eE") < length;
}

/* The length of the list of numbers that starts here, or 0 if there is none. */
static size_t
list_length_at(const char *text)
{
	const char *end = text;
	int numbers = 0;

	for (const char *c = text + strspn(text, "[{");; c += strspn(c, SEPARATORS), numbers++)
	{
		size_t length = strspn(c, NUMBER_CHARACTERS);

		if (!has_digit(c, length))
			break;
		end = c += length;
	}
	if (numbers < (*text == '[' || *text == '{' ? 1 : SHORTEST_BARE_LIST))
		return 0;
	return end - text + strspn(end, "]}");
}

/* The length of the vector, hash or bytea that starts here, or 0. */
static size_t
value_length_at(const char *text)
{
	size_t hex = strspn(text, HEX_DIGITS);

	if (text[0] == '\\' && text[1] == 'x')
		return 2 + strspn(text + 2, HEX_DIGITS);
	return Max(hex >= SHORTEST_HEX_VALUE ? hex : 0, list_length_at(text));
}

static char *
without_values(const char *text)
{
	StringInfoData kept;

	if (!text)
		return NULL;
	initStringInfo(&kept);
	while (*text)
	{
		size_t length = value_length_at(text);

		if (length > 0)
			appendStringInfoString(&kept, WITHHELD);
		else
		{
			length = Max(Max(strspn(text, NUMBER_CHARACTERS), strspn(text, "[{")), 1);
			appendBinaryStringInfo(&kept, text, (int) length);
		}
		text += length;
	}
	return kept.data;
}

/* The hook may only suppress an entry, so it writes the filtered one first. */
static void
filter_log(ErrorData *entry)
{
	static bool filtering = false;

	if (filtering || !filter_log_setting || !handles_faces())
	{
		filtering = false;
		if (next_hook)
			next_hook(entry);
		return;
	}

	ErrorData whole = *entry;

	entry->output_to_client = false;
	entry->hide_stmt = entry->hide_ctx = true;
	entry->internalquery = NULL;
	entry->message = without_values(entry->message);
	entry->hint = without_values(entry->hint);
	/* An error's detail may quote a row, or another session's statement, in any spelling. */
	if (entry->elevel >= WARNING)
		entry->detail = entry->detail_log = NULL;
	else
		entry->detail_log = without_values(entry->detail_log ? entry->detail_log : entry->detail);
	filtering = true;
	EmitErrorReport();

	*entry = whole;
	entry->output_to_server = false;
}

void
install_log_filter(void)
{
	next_hook = emit_log_hook;
	emit_log_hook = filter_log;
}
