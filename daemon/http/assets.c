/* Embeds the files of daemon/page in the program, and finds them by path. */
#include "daemon/http/assets.h"

#include <string.h>

#include "common/program/must.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `symbol` is a name that it declares
#define EMBED(symbol, file)                                                             \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" PAGE_FOLDER "/" file "\"\n" \
            ".byte 0\n.popsection");                                                    \
    extern const char symbol[] __attribute__((visibility("hidden")))
// NOLINTEND(bugprone-macro-parentheses)

EMBED(page_html, "index.html");
EMBED(page_css, "page.css");
EMBED(page_js, "page.js");
EMBED(chart_js, "chart.js");
EMBED(icon_svg, "icon.svg");

static const struct {
    const char *path;
    const char *type;
    const char *text;
} ASSETS[] = {
    {"/", "text/html; charset=utf-8", page_html},
    {"/page.css", "text/css; charset=utf-8", page_css},
    {"/page.js", "text/javascript; charset=utf-8", page_js},
    {"/chart.js", "text/javascript; charset=utf-8", chart_js},
    {"/icon.svg", "image/svg+xml", icon_svg},
};

bool assets_get(const char *path, http_response *out) {
    for (size_t i = 0; i < COUNT_OF(ASSETS); i++) {
        if (strcmp(ASSETS[i].path, path) == 0) {
            *out = (http_response){.status = HTTP_OK,
                                   .type = ASSETS[i].type,
                                   .text = must_format("%s", ASSETS[i].text)};
            return true;
        }
    }
    return false;
}
