/* The program's own progress, regions, sensors and knobs, behind include/trimtab.h and trimtab.probe. */
#include "probe.h"

#include <string.h>

EXPORT void trimtab_probe_progress(double amount) {
    struct page *page = get_page();
    if (page && amount > 0 && amount < 1e300) {
        add_real(&page->progress, amount);
        ADD(page->reports, 1);
    }
}

EXPORT uint64_t trimtab_probe_begin(void) { return now_ns(); }

EXPORT void trimtab_probe_end(const char *name, uint64_t began) {
    uint64_t ns = now_ns() - began;
    struct page *page = get_page();
    struct slot *slot = page ? slot_for(page, NAMED, name, 0) : NULL;
    if (slot)
        record(slot, ns);
}

EXPORT void trimtab_probe_sensor(const char *name, double value) {
    struct page *page = get_page();
    struct variable *sensor = page ? variable_for(page, SENSOR, name) : NULL;
    if (sensor) {
        sensor->value = value;
        STORE(sensor->kind, SENSOR);
    }
}

/* A knob with choices is a whole number that counts along them. The setting of a whole knob is its distance
 * from `low`, plus one; that of a real knob is a float with its bits inverted, so that zero can be set. */
EXPORT double trimtab_probe_knob(const char *name, double fallback, double low, double high, int whole, int tuned,
                                 const char *choices) {
    struct page *page = get_page();
    enum kind kind = whole ? WHOLE_KNOB : REAL_KNOB;
    struct variable *knob = page ? variable_for(page, kind, name) : NULL;
    if (!knob)
        return fallback;
    double value = fallback;
    uint32_t setting = LOAD(knob->setting) ? obey(page, &knob->setting, now_ns()) : 0;
    if (setting) {
        union { uint32_t bits; float real; } coded = {~setting};
        value = whole ? low + (setting - 1) : coded.real;
        value = value >= high ? high : value >= low ? value : low;
    }
    knob->value = value;
    if (LOAD(knob->kind) != kind) {
        knob->fallback = fallback;
        knob->low = low;
        knob->high = high;
        knob->tuned = tuned != 0;
        if (choices)
            memcpy(knob->choices, choices, strnlen(choices, sizeof knob->choices - 1));
        STORE(knob->kind, kind);
    }
    return value;
}
