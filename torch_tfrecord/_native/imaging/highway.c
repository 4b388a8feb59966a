/* The core's keyed hash, built into this extension too. */
#include "../core/highway.c"
#include "../core/vectors.c"
