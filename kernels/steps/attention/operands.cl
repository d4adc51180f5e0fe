// What both forms of attention are given. __init__.py also writes their `score`, `finish` and `store`.
//
// BATCHES, QUERIES, KEYS  independent products, heads included, and the rows of each
// DEPTH, VALUE_DEPTH      the length of a query or a key, and of a value
// QUERY_START, KEY_START, VALUE_START  take a batch, and point to its first row
// QUERY_PITCH, KEY_PITCH, VALUE_PITCH  the elements from one row to the next
// QUERY_TYPE, KEY_TYPE, VALUE_TYPE     their stored types
// NAN_IS_ZERO             a query whose weights would be NaN, as when all of its keys are masked, gives zeros

// The number by which `score` knows a query. Its outputs are numbered from this times VALUE_DEPTH.
#define ROW(batch, query) ((batch) * QUERIES + (query))
