/* The forward pass of attention. A block owns a tile of queries. Each tile of keys gives it a
 * softmax of its own, and those are merged in order. */
#include "kernels/gpu/attention_scores.cl"

/* The softmax of some keys, for one query. */
typedef struct softmax_state {
    float largest; /* score, and at least -FLT_MAX */
    float total;   /* of the weights, which are e^(score - largest) */
} softmax_state;

/* What the sums of the earlier keys and of the next tile are multiplied by when they are merged. */
typedef struct merge_factors {
    float of_old;
    float of_new;
} merge_factors;

/* What thread i, which follows the softmax of query i, tells the threads that hold its row. */
typedef struct query_notes {
    float largest; /* in the tile at hand */
    merge_factors factors;
    float reciprocal; /* of the total, after the last tile */
} query_notes;

DEVICE softmax_state empty_softmax(void) {
    softmax_state state;
    state.largest = -FLT_MAX;
    state.total = 0;
    return state;
}

DEVICE float merged(float old_sum, float new_sum, merge_factors factors) {
    return fmaf(new_sum, factors.of_new, old_sum * factors.of_old);
}

DEVICE merge_factors merge_softmax(softmax_state *all, float largest, float total) {
    float before = all->largest;
    all->largest = vec_max(before, largest);
    merge_factors factors;
    factors.of_old = vec_probability(before - all->largest);
    factors.of_new = vec_probability(largest - all->largest);
    all->total = merged(all->total, total, factors);
    return factors;
}

DEVICE float reciprocal_of(float total) {
    return total == 0 ? 0 : 1 / total;
}

/* ---- One tile of keys ---- */

DEVICE void cap_and_mask(LOCAL float *tile, fragment *scores, const score_tile *s,
                         GLOBAL float *mask) {
    float slope;
    write_pairs(tile, scores);
    NO_UNROLL for (int r = 0; r < THREAD_ROWS; r++) {
        FOR_EACH_COLUMN (c)
            *pair_in(tile, r, c) = score_of(s, mask, r, c, *pair_in(tile, r, c), &slope);
    }
    read_pairs(scores, tile);
}

DEVICE void hide_unseen(fragment *scores, tile_band band) {
    if (is_whole_tile(band))
        return;
    FOR_EACH_ELEMENT (r, c) {
        int key = pair_at(c);
        if (key < band.begin || key >= band.end || !is_between_diagonals(band, row_at(r), key))
            scores->at[r][c] = -INFINITY;
    }
}

DEVICE void find_largest(LOCAL shared_tiles *tiles, LOCAL query_notes *notes,
                         const fragment *scores) {
    FOR_EACH_ROW (r) {
        float largest = -FLT_MAX;
        FOR_EACH_COLUMN (c)
            largest = vec_max(largest, scores->at[r][c]);
        *pair_in(tiles->right, r, 0) = largest;
    }
    sync_threads();
    if (thread_index() < TILE) {
        float largest = -FLT_MAX;
        for (int i = 0; i < THREADS_ACROSS; i += QUAD) {
            float quad[QUAD];
            read_quad(quad, tiles->right + thread_index() * PITCH + i);
            FOR_EACH_COLUMN (c)
                largest = vec_max(largest, quad[c]);
        }
        notes[thread_index()].largest = largest + 0;
    }
    sync_threads();
}

/* The weights of the values go into the left tile. Returns the tile that has them undropped. */
DEVICE const LOCAL float *write_weights(LOCAL shared_tiles *tiles, const LOCAL query_notes *notes,
                                        fragment *scores, const score_tile *s) {
    FOR_EACH_ELEMENT (r, c)
        scores->at[r][c] = vec_probability(scores->at[r][c] - notes[row_at(r)].largest);
    bool drops = s->p->dropout_threshold > 0;
    LOCAL float *undropped = drops ? tiles->right : tiles->left;
    write_pairs(undropped, scores);
    NO_UNROLL for (int r = 0; drops && r < THREAD_ROWS; r++) {
        FOR_EACH_COLUMN (c)
            *pair_in(tiles->left, r, c) = *pair_in(undropped, r, c) * dropout_factor(s, r, c);
    }
    sync_threads();
    return undropped;
}

/* A query's total is one chain, so a single thread adds it up. */
DEVICE void merge_totals(LOCAL query_notes *notes, softmax_state *all, const LOCAL float *weights) {
    if (thread_index() < TILE) {
        float total = 0;
        for (int key = 0; key < TILE; key += QUAD) {
            float quad[QUAD];
            read_quad(quad, weights + thread_index() * PITCH + key);
            FOR_EACH_COLUMN (c)
                total += quad[c];
        }
        LOCAL query_notes *own = notes + thread_index();
        own->factors = merge_softmax(all, own->largest, total);
        own->reciprocal = reciprocal_of(all->total);
    }
    sync_threads();
}

/* With `divides` the softmax ends here, and the outputs are divided by its total. */
DEVICE void merge_values(LOCAL shared_tiles *tiles, const LOCAL query_notes *notes,
                         running_result *out, matrix_view values, tile_step now, bool divides) {
    int column = 0;
    do {
        fragment added;
        clear_fragment(&added);
        add_weighted_rows(tiles, &added, from_column(values, column), now.band);
        resume_columns(tiles, out, column, now);
        FOR_EACH_ELEMENT (r, c)
            out->sums.at[r][c] =
                merged(out->sums.at[r][c], added.at[r][c], notes[row_at(r)].factors);
        if (divides)
            FOR_EACH_ELEMENT (r, c)
                out->sums.at[r][c] = fmaf(out->sums.at[r][c], notes[row_at(r)].reciprocal, 0);
        suspend_columns(tiles, out, column, now);
        column += TILE;
    } while (column < values.columns);
}

/* ---- All tiles ---- */

/* With `splits_keys`, a block takes only the tile of keys that is number block_y() in its sight. It
 * leaves the output undivided and the total in the place of its reciprocal, for attention_merge.
 * `out` and `stats` then have a batch for each tile. */
KERNEL_BOUNDS(ATTENTION_THREADS, 3)
attention(READ_ONLY(queries), READ_ONLY(keys), READ_ONLY(values), READ_ONLY(mask),
          READ_ONLY(documents), BUFFER(out), BUFFER(stats), attention_problem p, int splits_keys) {
    BIND(float, queries);
    BIND(float, keys);
    BIND(float, values);
    BIND(float, mask);
    BIND(const document_tile, documents);
    BIND(float, out);
    BIND(float, stats);
    SHARED shared_tiles tiles;
    SHARED query_notes notes[TILE];

    score_tile s = tile_of_block(&p, documents, false);
    token_range seen = keys_in_sight(&s);
    int first_key = (seen.begin / TILE + block_y()) * TILE;
    int64_t first_batch = (int64_t)block_y() * p.batch;
    softmax_state all = empty_softmax();
    running_result result;
    start_result(&result, rows_of_queries(&s, out + first_batch * p.out.batch, p.out, p.value_dim));
    tile_step now;
    s.first_key = first_key;
    do {
        now.band = band_of_tile(&s, seen);
        now.is_first = s.first_key == first_key;
        now.is_last = splits_keys || s.first_key + TILE >= seen.end;
        fragment scores;
        multiply_queries_and_keys(&tiles, &scores, &s, queries, keys);
        if (p.is_capped || p.has_mask)
            cap_and_mask(tiles.left, &scores, &s, mask);
        hide_unseen(&scores, now.band);
        find_largest(&tiles, notes, &scores);
        merge_totals(notes, &all, write_weights(&tiles, notes, &scores, &s));
        merge_values(&tiles, notes, &result, rows_of_keys(&s, values, p.values, p.value_dim), now,
                     now.is_last && !splits_keys);
        s.first_key += TILE;
    } while (!now.is_last);

    matrix_view own = rows_of_queries(&s, stats + first_batch * p.stats.batch, p.stats, 2);
    if (thread_index() < min(own.rows, (int)TILE)) {
        GLOBAL float *row = own.data + thread_index() * own.stride;
        row[0] = all.largest;
        row[1] = splits_keys ? all.total : reciprocal_of(all.total);
    }
}

/* Merges the row-major arrays that `attention` has left for `tile_count` tiles of keys. A block
 * takes a query. */
KERNEL(ATTENTION_THREADS)
attention_merge(READ_ONLY(partial_out), READ_ONLY(partial_stats), BUFFER(out), BUFFER(stats),
                attention_problem p, int tile_count) {
    BIND(const float, partial_out);
    BIND(const float, partial_stats);
    BIND(float, out);
    BIND(float, stats);
    int query = block_x() % p.query_count;
    int head = block_x() / p.query_count % p.head_count;
    int batch = block_x() / p.query_count / p.head_count;
    out += offset_of_row(p.out, batch, head, query);
    stats += offset_of_row(p.stats, batch, head, query);
    for (int column = thread_index(); column < p.value_dim; column += ATTENTION_THREADS) {
        softmax_state all = empty_softmax();
        float sum = 0;
        for (int tile = 0; tile < tile_count; tile++) {
            int64_t row = (int64_t)tile * grid_x() + block_x();
            merge_factors factors =
                merge_softmax(&all, partial_stats[2 * row], partial_stats[2 * row + 1]);
            sum = merged(sum, partial_out[row * p.value_dim + column], factors);
        }
        out[column] = fmaf(sum, reciprocal_of(all.total), 0);
        if (column == 0) {
            stats[0] = all.largest;
            stats[1] = reciprocal_of(all.total);
        }
    }
}
