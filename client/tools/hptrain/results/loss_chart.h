/* A chart of a run's training and validation loss. */
#pragma once

#include <hp/history.h>
#include <stdio.h>

/* Writes a whole SVG document, which depends on the history alone. */
void loss_chart_write(FILE *out, const hp_history *history);
