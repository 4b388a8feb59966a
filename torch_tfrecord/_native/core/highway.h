#ifndef TTR_HIGHWAY_H
#define TTR_HIGHWAY_H

#include "bytes.h"

/* The 64-bit HighwayHash, under the key that Riegeli and ArrayRecord files use. */
uint64_t highway_hash(const uint8_t *data, size_t size);
/* The 128-bit one, under a secret key of 32 bytes. */
void keyed_highway_hash(const uint8_t *key, const uint8_t *data, size_t size, uint64_t hash[2]);

#endif
