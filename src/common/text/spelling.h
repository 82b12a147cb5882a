/* The words and punctuation that languages and libraries print around a vector's numbers. */
#ifndef FACEVEC_COMMON_TEXT_SPELLING_H
#define FACEVEC_COMMON_TEXT_SPELLING_H

#include <stdbool.h>

/* A pair of brackets or quotes. */
typedef struct Enclosure
{
	const char *open;
	const char *close;
	bool is_quote;
} Enclosure;

/* What a run of white space held. */
typedef struct Gap
{
	int lines;
	int tabs;
} Gap;

typedef enum Word
{
	WORD_OTHER,
	WORD_CONSTRUCTOR, /* leaves its argument's values as they are: array, tensor, float32 */
	WORD_NAN,
	WORD_INFINITY,
	WORD_NULL,
} Word;

extern bool starts_with(const char *text, const char *prefix);
extern bool is_ellipsis(const char *text);
extern bool is_closing_bracket(char c);
extern bool is_object(const char *text);

/*
 * Whether commas that would be read as separators look like decimal commas. No number has a point,
 * and either one has a leading zero after a comma, as in 0,0512, or bare commas only ever join two
 * numbers, as in [0,5, 1,5]. The type's own output does neither, so it is always read back.
 */
extern bool has_decimal_commas(const char *text);

/* Reads the "7": of a typed array in JSON. Returns where its value starts, or NULL. */
extern const char *read_index_key(const char *text, long *index);

/* 0 or NULL if `text` starts with none. */
extern int comma_length(const char *text);
extern const Enclosure *enclosure_at(const char *text);

/* Steps over a name such as np.float32, and judges it by its last part. */
extern Word read_word(const char **text);

/* Each of these returns `text` if it does not start with the thing to skip. */
extern const char *skip_space(const char *text, Gap *gap);
extern const char *skip_any_space(const char *text);
/* "np.array" or "Float32Array(3)", up to the bracket that follows. */
extern const char *skip_constructor(const char *text);
/* The 'f', of Python's array('f', [1]). */
extern const char *skip_type_code(const char *text);
/* "device='cuda:0', shape=(3,)", up to the parenthesis that ends the call. */
extern const char *skip_options(const char *text);
/* A heading before the vector. `frame` is set to what it leaves open, or to NULL. */
extern const char *skip_preamble(const char *text, const Enclosure **frame);

#endif
