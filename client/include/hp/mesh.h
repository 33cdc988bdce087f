/* Device meshes: the job's workers as a grid with named axes. A mesh lasts as long as the context.
 * Functions that give one give NULL after an error, and those that give a number give 0. */
#pragma once

#include "hp/collectives.h"

enum { HP_MAX_AXES = 8 };

typedef struct hp_mesh hp_mesh;

/* The job's mesh of that name, by default "main". `axes` are as in "dp=2,tp=4", outermost first,
 * and have as many places as the job's world size; NULL takes those that `hpctl declare` or another
 * worker gave. An axis's name is letters, digits and underscores, and not None. hpd places the
 * workers so that the innermost axis stays inside a host where it can. Workers that describe one
 * mesh differently fail the job. It waits for no other worker. The name "world" is the library's.
 *
 * The mesh of the job's trainer shrinks and grows with the job, along `dp` and `shard`. Its sizes,
 * coordinates and groups may be others after any step. */
HP_API hp_mesh *hp_job_mesh(hp_ctx *c, const char *name, const char *axes);

/* As hp_job_mesh, with the given rank at each place, in row-major order. Every rank has one place.
 */
HP_API hp_mesh *hp_job_mesh_of_ranks(hp_ctx *c, const char *name, const char *axes,
                                     const int64_t *ranks, int64_t count);

/* A mesh without workers, as the one of this rank would see it, with the ranks in row-major order.
 * It needs no job, and serves for planning on meta tensors. */
HP_API hp_mesh *hp_mesh_imagine(hp_ctx *c, const char *axes, int64_t rank);

/* The part of a mesh through this worker that some axes span, as in "tp" or "dp,tp".
 * "data=dp*shard" flattens several into one, of which the first is the outermost. */
HP_API hp_mesh *hp_mesh_select(hp_ctx *c, hp_mesh *mesh, const char *axes);

/* The number of the mesh's axes. */
HP_API int64_t hp_mesh_axis_count(hp_ctx *c, const hp_mesh *mesh);

/* The name of an axis, counted from the outermost. The text lasts as long as the mesh. */
HP_API const char *hp_mesh_axis_name(hp_ctx *c, const hp_mesh *mesh, int64_t index);

/* The size of an axis, and this worker's coordinate along it. NULL stands for all the axes, in
 * row-major order. */
HP_API int64_t hp_mesh_size(hp_ctx *c, const hp_mesh *mesh, const char *axis);
HP_API int64_t hp_mesh_coordinate(hp_ctx *c, const hp_mesh *mesh, const char *axis);

/* The workers that differ from this one only along `axis`, or with NULL all of the mesh. A member's
 * number is its coordinate. */
HP_API hp_group *hp_mesh_group(hp_ctx *c, hp_mesh *mesh, const char *axis);

/* The rank at a place, given by a coordinate for each axis. */
HP_API int64_t hp_mesh_rank_at(hp_ctx *c, const hp_mesh *mesh, const int64_t *coordinates,
                               int64_t count);
