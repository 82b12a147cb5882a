#include "common/text/spelling.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/text/number.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define DIGITS "0123456789"

static const Enclosure enclosures[] = {
	{"[", "]", false},
	{"{", "}", false},
	{"(", ")", false},
	{"\"", "\"", true},
	{"'", "'", true},
	{"\\\"", "\\\"", true},
	{"\xE2\x80\x9C", "\xE2\x80\x9D", true}, /* typographic double quotes */
	{"\xE2\x80\x98", "\xE2\x80\x99", true}, /* typographic single quotes */
};

static const char *const wide_spaces[] = {
	"\xEF\xBB\xBF", /* byte order mark */
	"\xC2\xA0",     /* no-break space */
	"\xE2\x80\x89", /* thin space */
	"\xE2\x80\x8B", /* zero-width space */
	"\xE2\x80\xAF", /* narrow no-break space */
	"\xE3\x80\x80", /* ideographic space */
};

/* A closed list: zeros(3) or sqrt(2) must not be read as their arguments. */
static const char *const constructors[] = {
	"array",   "asarray",  "ndarray",      "devicearray", "tensor", "floattensor", "matrix",
	"vector",  "vec!",     "list",         "c",           "float",  "double",      "decimal",
	"float16", "bfloat16", "float32",      "float64",     "int8",   "uint8",       "int16",
	"int32",   "int64",    "wrappedarray", "densevector"};
static const char *const typed_arrays[] = {"float32array", "float64array"};
static const char *const nans[] = {"nan", "nan32"};
static const char *const infinities[] = {"inf", "inf32", "infinity"};
static const char *const nulls[] = {"null", "none", "nil", "na", "undefined", "missing"};

#define IS_AMONG(word, length, list) is_among(word, length, list, COUNT_OF(list))

static bool
is_among(const char *word, size_t length, const char *const *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strncasecmp(word, list[i], length) == 0 && list[i][length] == '\0')
			return true;
	return false;
}

static bool
is_letter(char c)
{
	return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

static size_t
name_length(const char *text)
{
	size_t length = 0;

	if (is_letter(*text))
		while (is_letter(text[length]) || is_digit(text[length]) || text[length] == '!')
			length++;
	return length;
}

const char *
skip_any_space(const char *text)
{
	Gap gap;

	return skip_space(text, &gap);
}

bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool
is_ellipsis(const char *text)
{
	return (text[0] == '.' && text[1] == '.') ||
	       (*text == '\xE2' && starts_with(text, "\xE2\x80\xA6"));
}

bool
is_closing_bracket(char c)
{
	return c == ']' || c == '}' || c == ')';
}

bool
is_object(const char *text)
{
	if (*text != '{')
		return false;
	text = skip_any_space(text + 1);
	if (*text != '"' && *text != '\'')
		return false;
	text = strchr(text + 1, *text);
	return text && *skip_any_space(text + 1) == ':';
}

const char *
read_index_key(const char *text, long *index)
{
	/* Inside a JSON string or a CSV cell, the quotes are escaped or doubled. */
	static const char quotes[] = "\"'\\";
	const char *digits = text + strspn(text, quotes);
	char *end;

	if (digits == text || !is_digit(*digits))
		return NULL;
	*index = strtol(digits, &end, 10);
	text = skip_any_space(end + strspn(end, quotes));
	return *text == ':' ? skip_any_space(text + 1) : NULL;
}

bool
has_decimal_commas(const char *text)
{
	int brackets = 0, pairs = 0;
	bool bare_commas_separate = false;

	while (*text)
	{
		const char *end;
		float value;
		int joined = 0;

		/* Each turn reads one of the numbers that bare commas join. */
		while ((end = read_number(text, &value)))
		{
			if (memchr(text, '.', end - text))
				return false;
			if (joined > 0 && text[0] == '0' && is_digit(text[1]))
				return true;
			bare_commas_separate |= joined > 1 || (joined > 0 && !is_digit(*text));
			joined++;
			text = end + (*end == ',');
			if (*end != ',')
				break;
		}
		pairs += joined == 2;
		if (joined == 0)
			brackets += strchr("[{(", *text++) != NULL;
	}
	return pairs > 1 && !bare_commas_separate && brackets <= 1;
}

int
comma_length(const char *text)
{
	if (*text == '\xEF' && starts_with(text, "\xEF\xBC\x8C")) /* full-width */
		return 3;
	return *text == ',';
}

const Enclosure *
enclosure_at(const char *text)
{
	for (size_t i = 0; i < COUNT_OF(enclosures); i++)
		if (starts_with(text, enclosures[i].open))
			return &enclosures[i];
	return NULL;
}

Word
read_word(const char **text)
{
	const char *word = *text;
	size_t length = name_length(word);

	while (length > 0 && word[length] == '.' && is_letter(word[length + 1]))
	{
		word += length + 1;
		length = name_length(word);
	}
	*text = word + length;
	if (IS_AMONG(word, length, constructors))
		return WORD_CONSTRUCTOR;
	if (IS_AMONG(word, length, nans))
		return WORD_NAN;
	if (IS_AMONG(word, length, infinities))
		return WORD_INFINITY;
	return IS_AMONG(word, length, nulls) ? WORD_NULL : WORD_OTHER;
}

static size_t
wide_space_length(const char *text)
{
	for (size_t i = 0; i < COUNT_OF(wide_spaces); i++)
		if (starts_with(text, wide_spaces[i]))
			return strlen(wide_spaces[i]);
	return 0;
}

const char *
skip_space(const char *text, Gap *gap)
{
	int feeds = 0, returns = 0, tabs = 0;

	for (size_t length = 1; length > 0; text += length)
	{
		char c = *text;

		length = c == ' ' || (c >= '\t' && c <= '\r');
		/* A wrapped array inside a JSON string keeps its line breaks as escapes. */
		if (c == '\\' && (text[1] == 'n' || text[1] == 'r'))
		{
			c = text[1] == 'n' ? '\n' : '\r';
			length = 2;
		}
		else if (c & 0x80)
			length = wide_space_length(text);
		feeds += c == '\n';
		returns += c == '\r';
		tabs += c == '\t';
	}
	*gap = (Gap){.lines = feeds ? feeds : returns, .tabs = tabs};
	return text;
}

const char *
skip_constructor(const char *text)
{
	const char *at = text;
	size_t length = name_length(text);

	if (IS_AMONG(text, length, typed_arrays))
	{
		/* The number in Float32Array(3) is a length, so a list has to follow. */
		at += length;
		if (starts_with(at, "(["))
			return at;
		if (*at == '(' && at[1 + strspn(at + 1, DIGITS)] == ')')
			at = strchr(at, ')') + 1;
		at = skip_any_space(at);
		return *at == '[' ? at : text;
	}
	if (read_word(&at) != WORD_CONSTRUCTOR)
		return text;
	at = skip_any_space(at);
	return *at == '(' || *at == '[' ? at : text;
}

const char *
skip_type_code(const char *text)
{
	if (starts_with(text, "'f',") || starts_with(text, "'d',"))
		return skip_any_space(text + 4);
	return text;
}

const char *
skip_options(const char *text)
{
	size_t length = name_length(text);
	int depth = 0;

	if (length == 0 || *skip_any_space(text + length) != '=')
		return text;
	for (; *text && (*text != ')' || depth > 0); text++)
		depth += (*text == '(') - (*text == ')');
	return text;
}

const char *
skip_preamble(const char *text, const Enclosure **frame)
{
	static const Enclosure tensorflow = {"<tf.", ">", false};
	static const char parameter[] = "Parameter containing:", values[] = "numpy=";
	const char *at = skip_any_space(text);

	*frame = NULL;
	if (starts_with(at, parameter))
		return at + strlen(parameter);
	if (starts_with(at, tensorflow.open) && strstr(at, values))
	{
		*frame = &tensorflow;
		return strstr(at, values) + strlen(values);
	}
	if (*at == '[')
	{
		/* The bounds of a PostgreSQL array that does not start at 1: [0:2]={...} */
		at += strspn(at, "[]:-" DIGITS);
		if (starts_with(at - 1, "]={"))
			return at + 1;
	}
	return text;
}
