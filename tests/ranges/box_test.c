/* The geometry of random boxes agrees with sets of single bytes. */
#include "plugins/support/ranges/box.h"
#include "tests/support/support.h"

enum {
    LIMIT = 1024,
    PAIRS = 20000
};

/* Most are on one grid, with rows of 8 and planes of 48. */
static struct box random_box(uint64_t *random)
{
    const bool is_on_grid = !random_one_in(random, 4);
    const size_t row_stride = is_on_grid ? 8 : random_between(random, 3, 12);
    const size_t rows = random_between(random, 1, 5);
    const gpubuf_region plane = region_of_rows(
        random_below(random, 150), random_between(random, 1, row_stride - 1), rows, row_stride);
    const size_t planes = rows > 1 ? random_between(random, 1, 6) : 1;
    const size_t span = region_end(&plane) - plane.offset;
    const size_t stride = is_on_grid ? 48 : span + random_below(random, 20);
    if (planes == 1 && random_one_in(random, 4)) {
        return (struct box){region_of_rows(plane.offset, plane.bytes, rows, 48), 1, 0};
    }
    return (struct box){plane, planes, planes > 1 ? stride : 0};
}

static void mark(uint8_t *bytes, const struct box *box, uint8_t bit)
{
    for (size_t row = 0; row < box->planes * box->plane.rows; row++) {
        const size_t start = box->plane.offset + row / box->plane.rows * box->stride +
                             row % box->plane.rows * box->plane.stride;
        REQUIRE(start + box->plane.bytes <= LIMIT, "a box passes the limit");
        for (size_t i = 0; i < box->plane.bytes; i++) {
            bytes[start + i] |= bit;
        }
    }
}

static bool planes_touch(const struct box *box)
{
    return box->planes > 1 && box_bounds(box).rows == 1;
}

TEST(boxes, overlap_contain_and_surround_as_their_bytes_do)
{
    uint64_t random = 1;
    size_t containing = 0;
    size_t boxes_around = 0;
    for (size_t pair = 0; pair < PAIRS; pair++) {
        const struct box a = random_box(&random);
        const struct box b = random_box(&random);
        const struct box around = box_around(&a, &b, LIMIT);
        uint8_t bytes[LIMIT] = {0};
        mark(bytes, &a, 1);
        mark(bytes, &b, 2);
        mark(bytes, &around, 4);
        bool seen[8] = {false};
        for (size_t i = 0; i < LIMIT; i++) {
            seen[bytes[i]] = true;
        }
        REQUIRE(!seen[1] && !seen[2] && !seen[3], "pair %zu is not surrounded", pair);
        REQUIRE(box_overlaps(&a, &b) == seen[7], "pair %zu: overlap", pair);
        const bool contains = box_contains(&a, &b);
        REQUIRE(contains == !seen[6] || (!contains && planes_touch(&a)), "pair %zu: contain", pair);
        containing += contains;
        boxes_around += around.planes > 1;
    }
    cr_assert(containing > PAIRS / 200 && boxes_around > PAIRS / 20);
}
