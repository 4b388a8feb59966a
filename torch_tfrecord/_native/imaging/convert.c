/* Changes layout, channel order and type. Bytes are rearranged a piece at a time, in the first-level cache,
   and widened from there, so memory is crossed once. */
#include <string.h>

#include "imaging.h"
#include "lanes.h"

enum {
    PIECE = 512, /* pixels */
    PERIOD = 24, /* floats: whole vectors, and whole pixels of one to four channels */
};

typedef enum { INTERLEAVE, SPLIT, SWAP, MOVE_COUNT } Move;

typedef struct {
    float multiply[PERIOD], add[PERIOD];
} Scaling;

/* ---- Three-channel moves. An interleaved side uses only the first of its three pointers. ---- */

static void interleave_plain(const uint8_t *restrict a, const uint8_t *restrict b, const uint8_t *restrict c,
                             uint8_t *restrict to, ptrdiff_t first, ptrdiff_t count)
{
    for (ptrdiff_t i = first; i < count; i++) {
        to[3 * i] = a[i];
        to[3 * i + 1] = b[i];
        to[3 * i + 2] = c[i];
    }
}

static void split_plain(const uint8_t *restrict from, uint8_t *restrict a, uint8_t *restrict b,
                        uint8_t *restrict c, ptrdiff_t first, ptrdiff_t count)
{
    for (ptrdiff_t i = first; i < count; i++) {
        a[i] = from[3 * i];
        b[i] = from[3 * i + 1];
        c[i] = from[3 * i + 2];
    }
}

static void swap_plain(const uint8_t *restrict from, uint8_t *restrict to, ptrdiff_t first, ptrdiff_t count)
{
    for (ptrdiff_t i = first; i < count; i++) {
        to[3 * i] = from[3 * i + 2];
        to[3 * i + 1] = from[3 * i + 1];
        to[3 * i + 2] = from[3 * i];
    }
}

#if HAVE_AVX2
/* Each move permutes 16 pixels in three registers. [move][i][j] picks what input j gives to output i. */
static uint8_t shuffles[MOVE_COUNT][3][3][16];

void prepare_conversion(void)
{
    for (int to = 0; to < 48; to++) {
        int from[MOVE_COUNT] = {
            [INTERLEAVE] = to % 3 * 16 + to / 3,
            [SPLIT] = to % 16 * 3 + to / 16,
            [SWAP] = to / 3 * 3 + 2 - to % 3,
        };
        for (int move = 0; move < MOVE_COUNT; move++)
            for (int input = 0; input < 3; input++)
                shuffles[move][to / 16][input][to % 16] =
                    (uint8_t)(from[move] / 16 == input ? from[move] % 16 : 0x80);
    }
}

AVX2 INLINE ptrdiff_t permute_avx2(Move move, uint8_t *const from[3], uint8_t *const to[3], ptrdiff_t count)
{
    /* Local copies, which the byte stores below cannot alias. */
    const uint8_t *sources[3] = {from[0], from[1], from[2]};
    uint8_t *targets[3] = {to[0], to[1], to[2]};
    __m256i masks[3][3];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            masks[i][j] = _mm256_broadcastsi128_si256(load16(shuffles[move][i][j]));

    ptrdiff_t done = 0;
    for (; done + 32 <= count; done += 32) {
        __m256i in[3];
        for (int j = 0; j < 3; j++) {
            if (move == INTERLEAVE) {
                fetch_ahead(sources[j] + done);
                in[j] = load32(sources[j] + done);
            } else {
                const uint8_t *at = sources[0] + 3 * done + 16 * j;
                fetch_ahead(at + 16 * j);
                in[j] = load_halves(at, at + 48);
            }
        }
        for (int i = 0; i < 3; i++) {
            __m256i out = _mm256_shuffle_epi8(in[0], masks[i][0]);
            out = _mm256_or_si256(out, _mm256_shuffle_epi8(in[1], masks[i][1]));
            out = _mm256_or_si256(out, _mm256_shuffle_epi8(in[2], masks[i][2]));
            if (move == SPLIT) {
                fetch_ahead(targets[i] + done);
                store32(targets[i] + done, out);
            } else {
                uint8_t *at = targets[0] + 3 * done + 16 * i;
                fetch_ahead(at + 16 * i);
                store16(at, _mm256_castsi256_si128(out));
                store16(at + 48, _mm256_extracti128_si256(out, 1));
            }
        }
    }
    return done;
}

AVX2 static ptrdiff_t move_avx2(Move move, uint8_t *const from[3], uint8_t *const to[3], ptrdiff_t count)
{
    if (move == INTERLEAVE)
        return permute_avx2(INTERLEAVE, from, to, count);
    if (move == SPLIT)
        return permute_avx2(SPLIT, from, to, count);
    return permute_avx2(SWAP, from, to, count);
}
#else
void prepare_conversion(void) {}
#endif

static void move_bytes(Move move, uint8_t *const from[3], uint8_t *const to[3], ptrdiff_t count)
{
    ptrdiff_t done = 0;
#if HAVE_AVX2
    if (use_vectors)
        done = move_avx2(move, from, to, count);
#endif
    if (move == INTERLEAVE)
        interleave_plain(from[0], from[1], from[2], to[0], done, count);
    else if (move == SPLIT)
        split_plain(from[0], to[0], to[1], to[2], done, count);
    else
        swap_plain(from[0], to[0], done, count);
}

/* ---- Bytes to floats ---- */

static void fill_scaling(Scaling *scaling, const float *multiply, const float *add, ptrdiff_t channels)
{
    for (ptrdiff_t i = 0, channel = 0; i < PERIOD; i++) {
        scaling->multiply[i] = multiply[channel];
        scaling->add[i] = add[channel];
        channel = channel + 1 < channels ? channel + 1 : 0;
    }
}

#if HAVE_AVX2
AVX2 static ptrdiff_t widen_avx2(const uint8_t *from, float *to, ptrdiff_t count, const Scaling *scaling)
{
    __m256 multiply[3], add[3];
    for (int i = 0; i < 3; i++) {
        multiply[i] = _mm256_loadu_ps(scaling->multiply + 8 * i);
        add[i] = _mm256_loadu_ps(scaling->add + 8 * i);
    }
    ptrdiff_t done = 0;
    for (; done + PERIOD <= count; done += PERIOD)
        for (int i = 0; i < 3; i++) {
            __m256 scaled = _mm256_mul_ps(load8_as_floats(from + done + 8 * i), multiply[i]);
            fetch_ahead(to + done + 8 * i);
            _mm256_storeu_ps(to + done + 8 * i, _mm256_add_ps(scaled, add[i]));
        }
    return done;
}
#endif

static void widen(const uint8_t *restrict from, float *restrict to, ptrdiff_t count,
                  const Scaling *restrict scaling)
{
    ptrdiff_t done = 0;
#if HAVE_AVX2
    if (use_vectors)
        done = widen_avx2(from, to, count, scaling);
#endif
    for (; done + PERIOD <= count; done += PERIOD)
        for (int i = 0; i < PERIOD; i++)
            to[done + i] = from[done + i] * scaling->multiply[i] + scaling->add[i];
    for (ptrdiff_t i = 0; done + i < count; i++)
        to[done + i] = from[done + i] * scaling->multiply[i] + scaling->add[i];
}

/* ---- Whole images ---- */

typedef struct {
    Image source, target;
    const float *multiply, *add;
    bool reverse;
} Job;

static uint8_t *row_of(const Image *image, ptrdiff_t channel, ptrdiff_t row)
{
    return image->data + channel * image->channel_step + row * image->row_step;
}

static ptrdiff_t source_channel(const Job *job, ptrdiff_t channel)
{
    return job->reverse && channel < 3 ? 2 - channel : channel;
}

/* Nothing moves within a row, which holds `together` channels. */
static void convert_runs(const Job *job, ptrdiff_t together)
{
    ptrdiff_t count = job->source.width * together;
    for (ptrdiff_t channel = 0; channel < job->source.channels; channel += together) {
        Scaling scaling;
        fill_scaling(&scaling, job->multiply + channel, job->add + channel, together);
        for (ptrdiff_t row = 0; row < job->source.height; row++) {
            const uint8_t *from = row_of(&job->source, source_channel(job, channel), row);
            uint8_t *to = row_of(&job->target, channel, row);
            if (job->target.item_size == 1)
                memcpy(to, from, (size_t)count);
            else
                widen(from, (float *)to, count, &scaling);
        }
    }
}

static void convert_moving(const Job *job, Move move)
{
    const Image *source = &job->source, *target = &job->target;
    ptrdiff_t runs = move == SPLIT ? 3 : 1, together = 3 / runs;
    bool to_floats = target->item_size != 1;
    uint8_t scratch[3 * PIECE];
    Scaling scalings[3];
    for (ptrdiff_t run = 0; to_floats && run < runs; run++)
        fill_scaling(&scalings[run], job->multiply + run, job->add + run, together);

    ptrdiff_t piece = to_floats ? PIECE : source->width;
    for (ptrdiff_t row = 0; row < source->height; row++)
        for (ptrdiff_t first = 0; first < source->width; first += piece) {
            ptrdiff_t count = source->width - first < piece ? source->width - first : piece;
            uint8_t *from[3], *to[3];
            for (ptrdiff_t channel = 0; channel < 3; channel++) {
                /* On a planar side, reversing the channels is a matter of pointers. */
                ptrdiff_t read = move == INTERLEAVE ? source_channel(job, channel) : channel;
                ptrdiff_t written = move == SPLIT ? source_channel(job, channel) : channel;
                from[channel] = row_of(source, read, row) + first * source->column_step;
                to[channel] = to_floats ? scratch + written * PIECE : row_of(target, written, row);
            }
            move_bytes(move, from, to, count);
            for (ptrdiff_t run = 0; to_floats && run < runs; run++) {
                float *floats = (float *)row_of(target, run, row) + first * together;
                widen(scratch + run * PIECE, floats, count * together, &scalings[run]);
            }
        }
}

static void convert_strided(const Job *job)
{
    const Image source = job->source, target = job->target;
    for (ptrdiff_t row = 0; row < source.height; row++)
        for (ptrdiff_t channel = 0; channel < source.channels; channel++) {
            const uint8_t *from = row_of(&source, source_channel(job, channel), row);
            uint8_t *to = row_of(&target, channel, row);
            float multiply = job->multiply[channel], add = job->add[channel];
            if (target.item_size == 1)
                for (ptrdiff_t i = 0; i < source.width; i++)
                    to[i * target.column_step] = from[i * source.column_step];
            else
                for (ptrdiff_t i = 0; i < source.width; i++)
                    *(float *)(to + i * target.column_step) = from[i * source.column_step] * multiply + add;
        }
}

static bool rows_adjoin(const Image *image) { return image->row_step == image->width * image->column_step; }

void convert_image(const Image *source, const Image *target, const float *multiply, const float *add,
                   bool reverse)
{
    Job job = {*source, *target, multiply, add, reverse};
    if (rows_adjoin(source) && rows_adjoin(target)) {
        job.source.width = job.target.width = source->width * source->height;
        job.source.height = job.target.height = 1;
    }
    bool from_planes = is_planar(&job.source), from_pixels = is_interleaved(&job.source);
    bool to_planes = is_planar(&job.target), to_pixels = is_interleaved(&job.target);
    ptrdiff_t channels = source->channels;

    if (from_planes && to_planes)
        convert_runs(&job, 1);
    else if (from_pixels && to_pixels && !reverse && PERIOD % channels == 0)
        convert_runs(&job, channels);
    else if (channels == 3 && from_planes && to_pixels)
        convert_moving(&job, INTERLEAVE);
    else if (channels == 3 && from_pixels && to_planes)
        convert_moving(&job, SPLIT);
    else if (channels == 3 && from_pixels && to_pixels)
        convert_moving(&job, SWAP);
    else {
        /* Row by row, so that the passes over its channels stay in the cache. */
        job.source = *source;
        job.target = *target;
        convert_strided(&job);
    }
}
