#ifndef TTR_CRC32C_H
#define TTR_CRC32C_H

#include "bytes.h"

/* Builds the tables and picks the instructions. Call it once, before any other thread runs. */
void crc32c_init(void);

/* CRC-32C, masked as TFRecord files store it. */
uint32_t masked_crc32c(const uint8_t *data, size_t size);

#endif
